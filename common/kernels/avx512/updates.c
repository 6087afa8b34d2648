#include <immintrin.h>

#include "kernels/avx512/avx512.h"

#define VECTOR_BYTES 64
#define VECTOR_SQRT _mm512_sqrt_ps
#include "kernels/updates.inc"

void mu_avx512_install_updates(mu_kernels *kernels) {
    install_vector_updates(kernels);
}
