/* Every kernel in plain C. */
#ifndef MU_KERNELS_REFERENCE_H
#define MU_KERNELS_REFERENCE_H

#include "kernels/kernels.h"

void mu_reference_install(mu_kernels *kernels);

#endif
