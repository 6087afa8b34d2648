#include "kernels/avx512/avx512.h"
#include "kernels/avx512/vector.h"

#define CHAINS 12
#include "kernels/probes.inc"

void mu_avx512_install_probes(mu_kernels *kernels) {
    kernels->probes = probes;
}
