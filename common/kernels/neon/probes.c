#include "kernels/neon/neon.h"
#include "kernels/neon/vector.h"

#define CHAINS 24
#include "kernels/probes.inc"

void mu_neon_install_probes(mu_kernels *kernels) {
    kernels->probes = probes;
}
