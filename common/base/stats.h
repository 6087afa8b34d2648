/* Summing up timings. */
#ifndef MU_BASE_STATS_H
#define MU_BASE_STATS_H

#include <stddef.h>

/* The sample that `fraction` of them lie below: 0.5 for the median. Sorts them, and needs one. */
double mu_quantile(double *samples, size_t count, double fraction);

#endif
