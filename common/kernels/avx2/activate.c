#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vector.h"

#include "kernels/activations.inc"

void mu_avx2_install_activations(mu_kernels *kernels) {
    kernels->activate = activate;
}
