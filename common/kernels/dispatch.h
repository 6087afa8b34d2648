/* Choosing kernels for this CPU. */
#ifndef MU_KERNELS_DISPATCH_H
#define MU_KERNELS_DISPATCH_H

#include "base/status.h"
#include "kernels/kernels.h"

/* Fills `out` with the set called `isa`, or with the best that this CPU can run if that is NULL or
 * empty. */
MU_MUST_USE mu_status mu_kernels_choose(const char *isa, mu_kernels *out);

/* Likewise, with the set that MUSTER_ISA names. */
MU_MUST_USE mu_status mu_kernels_choose_default(mu_kernels *out);

#endif
