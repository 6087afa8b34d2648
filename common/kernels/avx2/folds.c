#include "kernels/avx2/avx2.h"

#define VECTOR_BYTES 32
#include "kernels/folds.inc"

void mu_avx2_install_folds(mu_kernels *kernels) {
    install_vector_folds(kernels);
}
