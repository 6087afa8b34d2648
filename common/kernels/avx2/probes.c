#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vector.h"

#define CHAINS 12
#include "kernels/probes.inc"

void mu_avx2_install_probes(mu_kernels *kernels) {
    kernels->probes = probes;
}
