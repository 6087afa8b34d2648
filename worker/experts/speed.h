/* How fast this worker decodes, in bytes of weights a second. */
#ifndef MU_WORKER_EXPERTS_SPEED_H
#define MU_WORKER_EXPERTS_SPEED_H

#include "base/clock.h"
#include "kernels/compute.h"

enum {
    MU_SPEED_READINGS = 5
};

/* The median of the latest readings, so that a passing stall does not show. */
typedef struct mu_speedometer {
    double readings[MU_SPEED_READINGS];
    size_t next;
    bool pinned;
    /* Towards the next reading. */
    uint64_t bytes;
    mu_time time;
    size_t batches;
} mu_speedometer;

/* Stays at `declared` unless that is 0. Otherwise it times some made-up experts, which takes about
 * a tenth of a second, and `memory` at most if that is 40 MB or more. */
MU_MUST_USE mu_status mu_speedometer_start(mu_compute *compute, uint64_t declared, uint64_t memory,
                                           mu_speedometer *out);

/* Takes in a batch of `pairs` on so many different experts, unless it says little of decoding. */
void mu_speedometer_note(mu_speedometer *meter, uint64_t expert_bytes, size_t experts, size_t pairs,
                         mu_time took);

uint64_t mu_speedometer_read(const mu_speedometer *meter);

#endif
