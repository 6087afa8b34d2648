/* Losses and metrics, averaged by samples. A value that is not finite is left out. */
#ifndef MU_COORDINATOR_TRAINING_TALLY_H
#define MU_COORDINATOR_TRAINING_TALLY_H

#include "base/clock.h"
#include "rpc/control.h"

enum {
    MU_MAX_METRICS = 64,
    MU_RECENT_STEPS = 100
};

typedef struct mu_mean {
    double sum, weight;
} mu_mean;

/* NaN of nothing. */
double mu_mean_value(mu_mean mean);

/* What trainers said of one step. Zeroed is empty. */
typedef struct mu_tally {
    uint64_t step, samples;
    uint32_t reports;
    mu_mean loss;
    size_t metric_count;
    struct {
        char name[MU_NAME_SIZE];
        mu_mean mean;
    } metrics[MU_MAX_METRICS];
} mu_tally;

/* Keeps the first MU_MAX_METRICS names. */
void mu_tally_add(mu_tally *tally, uint64_t samples, double loss, mu_pb_metric *const *metrics,
                  size_t count);

/* Leaves `*out` alone if the tally is empty. mu_pb_drop frees it. */
MU_MUST_USE mu_status mu_tally_describe(const mu_tally *tally, mu_pb_step_report **out);

/* The last MU_RECENT_STEPS steps. Zeroed is empty. */
typedef struct mu_trend {
    uint64_t count;
    struct {
        mu_mean loss;
        uint64_t samples;
        mu_time took;
    } steps[MU_RECENT_STEPS];
} mu_trend;

void mu_trend_add(mu_trend *trend, const mu_tally *step, mu_time took);
double mu_trend_loss(const mu_trend *trend);
double mu_trend_samples_per_second(const mu_trend *trend);

#endif
