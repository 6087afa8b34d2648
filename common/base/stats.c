#include "base/stats.h"

#include "base/memory.h"

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double mu_quantile(double *samples, size_t count, double fraction) {
    qsort(samples, count, sizeof *samples, compare);
    return samples[MU_MIN((size_t)(fraction * (double)count), count - 1)];
}
