/* Choosing a worker for each expert of a call, so that the layer ends soonest. No I/O, no clock. */
#ifndef MU_CLIENT_CHOICE_H
#define MU_CLIENT_CHOICE_H

#include "client/routes.h"

typedef enum mu_standing {
    MU_STANDING_GOOD,
    MU_STANDING_DOUBTFUL, /* only for experts that no good worker has */
    MU_STANDING_BARRED,
} mu_standing;

/* When a worker would answer: after `delay`, and `pace` for each unit of mu_exec_work. */
typedef struct mu_outlook {
    mu_standing standing;
    double delay, pace; /* seconds */
} mu_outlook;

/* Runs once for each share that holds any of the experts. */
typedef mu_outlook (*mu_foresee)(void *context, const mu_pb_share *share);

/* What one worker gets. */
typedef struct mu_lot {
    uint32_t share;
    mu_outlook outlook;
    uint64_t work;
    size_t pair_count;
} mu_lot;

/* Zeroed is empty. */
typedef struct mu_choice {
    mu_lot *lots; /* by share. Some may have no pair */
    size_t lot_count;
    uint32_t *expert_shares; /* by expert, for those that were asked for */
} mu_choice;

/* For the pairs at `pairs` in `experts`. All of an expert's go to one worker, which reads its
 * weights once. UNAVAILABLE names those that only barred workers hold, or none. Clear `out` after a
 * failure too. */
MU_MUST_USE mu_status mu_choose(const mu_routes *routes, uint32_t layer, const uint32_t *experts,
                                const uint32_t *pairs, size_t pair_count, mu_foresee foresee,
                                void *context, mu_choice *out);
void mu_choice_clear(mu_choice *choice);

static inline double mu_lot_seconds(const mu_lot *lot) {
    return lot->outlook.delay + lot->outlook.pace * (double)lot->work;
}

#endif
