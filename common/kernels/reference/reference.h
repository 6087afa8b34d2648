/* Every kernel in portable C. */
#ifndef MU_KERNELS_REFERENCE_H
#define MU_KERNELS_REFERENCE_H

#include "kernels/kernels.h"

void mu_reference_install(mu_kernels *kernels);

/* Parts of the above. */
void mu_reference_install_quantized(mu_kernels *kernels);
void mu_reference_install_folds(mu_kernels *kernels);
void mu_reference_install_updates(mu_kernels *kernels);

#endif
