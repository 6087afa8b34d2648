#include <math.h>

#include "kernels/reference/reference.h"

#define VECTOR_BYTES 16
#define VECTOR_SQRT(v) ((vector){sqrtf((v)[0]), sqrtf((v)[1]), sqrtf((v)[2]), sqrtf((v)[3])})
#include "kernels/updates.inc"

void mu_reference_install_updates(mu_kernels *kernels) {
    install_vector_updates(kernels);
}
