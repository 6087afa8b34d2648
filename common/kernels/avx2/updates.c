#include <immintrin.h>

#include "kernels/avx2/avx2.h"

#define VECTOR_BYTES 32
#define VECTOR_SQRT _mm256_sqrt_ps
#include "kernels/updates.inc"

void mu_avx2_install_updates(mu_kernels *kernels) {
    install_vector_updates(kernels);
}
