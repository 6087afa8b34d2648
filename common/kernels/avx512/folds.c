#include "kernels/avx512/avx512.h"

#define VECTOR_BYTES 64
#include "kernels/folds.inc"

void mu_avx512_install_folds(mu_kernels *kernels) {
    install_vector_folds(kernels);
}
