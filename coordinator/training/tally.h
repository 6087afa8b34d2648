/* Losses and metrics, averaged by samples. A value that is not finite is left out. */
#ifndef MU_COORDINATOR_TRAINING_TALLY_H
#define MU_COORDINATOR_TRAINING_TALLY_H

#include "base/clock.h"
#include "rpc/control.h"

enum {
    MU_MAX_METRICS = 64,
    MU_RECENT_STEPS = 100,
    MU_CURVE_POINTS = 256,
};

typedef struct mu_average {
    double sum, weight;
} mu_average;

/* NaN of nothing. */
double mu_average_value(mu_average average);

/* What trainers said of one step. Zeroed is empty. */
typedef struct mu_tally {
    uint64_t step, samples;
    uint32_t reports;
    mu_average loss;
    size_t metric_count;
    struct {
        char name[MU_NAME_SIZE];
        mu_average average;
    } metrics[MU_MAX_METRICS];
} mu_tally;

/* Checks what comes with a trainer's `kind` of report: "push" or "evaluation". */
MU_MUST_USE mu_status mu_tally_check(const char *kind, uint64_t samples, size_t metric_count);

/* Keeps the first MU_MAX_METRICS names. */
void mu_tally_add(mu_tally *tally, uint64_t samples, double loss, mu_pb_metric *const *metrics,
                  size_t count);

/* Leaves `*out` alone if the tally is empty. mu_pb_drop frees it. */
MU_MUST_USE mu_status mu_tally_describe(const mu_tally *tally, mu_pb_step_report **out);

/* The loss of every step so far, in points that stand for twice as many steps whenever they run
 * out. Zeroed is empty. */
typedef struct mu_curve {
    uint64_t added;    /* steps */
    unsigned halvings; /* of its resolution */
    struct {
        uint64_t last_step;
        mu_average loss;
    } points[MU_CURVE_POINTS];
} mu_curve;

void mu_curve_add(mu_curve *curve, const mu_tally *step);

/* Adds a mu_pb_loss_curve. */
MU_MUST_USE mu_status mu_curve_describe(const mu_curve *curve, const char *run, mu_messages *out);

/* The last MU_RECENT_STEPS steps. Zeroed is empty. */
typedef struct mu_trend {
    uint64_t count;
    struct {
        mu_average loss;
        uint64_t samples;
        mu_time took;
    } steps[MU_RECENT_STEPS];
} mu_trend;

void mu_trend_add(mu_trend *trend, const mu_tally *step, mu_time took);
double mu_trend_loss(const mu_trend *trend);
double mu_trend_samples_per_second(const mu_trend *trend);

#endif
