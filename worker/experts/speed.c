#include "worker/experts/speed.h"

#include <string.h>

#include "base/stats.h"
#include "client/exec_rules.h"

/* A smaller batch is mostly overhead. */
#define LEAST_BATCH_BYTES (2 * MU_MIB)
#define READING_TIME (200 * MU_MILLISECOND)

enum {
    READING_BATCHES = 16,
    /* Of the made-up experts, which are Qwen3-30B-A3B's. */
    HIDDEN = 2048,
    INNER = 768,
    BATCH = 4,
    MOST_EXPERTS = 48,
    SAMPLES = 9,
};

typedef struct dummies {
    mu_expert *experts[MOST_EXPERTS];
    size_t count;
} dummies;

static const mu_expert_shape shape = {HIDDEN, INNER, MU_ALL(MU_BF16),
                                      .activation = MU_ACTIVATION_SILU};

static void dummies_clear(dummies *self) {
    for (size_t i = 0; i < self->count; i++)
        mu_expert_release(self->experts[i]);
}

static mu_status read_constant(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                               void *out) {
    (void)context, (void)first_row;
    memset(out, 0x3A, row_count * mu_stored_row_bytes(&shape, part));
    return MU_OK;
}

static mu_status time_batch(mu_compute *compute, const dummies *all, size_t first, double *speed) {
    const mu_expert *experts[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        experts[i] = all->experts[(first + i) % all->count];
    uint16_t row[HIDDEN];
    float out[BATCH * HIDDEN];
    memset(row, 0x3A, sizeof row);
    mu_batch batch = {row,     MU_BF16,    1,
                      HIDDEN,  BATCH,      (uint32_t[BATCH]){0},
                      experts, .out = out, .out_dtype = MU_F32};
    mu_time started = mu_now();
    MU_TRY(mu_compute_run(compute, &batch));
    *speed = (double)(BATCH * mu_expert_bytes(&shape)) / mu_seconds(mu_now() - started);
    return MU_OK;
}

/* More threads come with more cache, which the experts must overflow. Others may be starting on the
 * same cores, so the better samples count. */
static mu_status measure(mu_compute *compute, uint64_t memory, double *speed) {
    size_t wanted = BATCH * (1 + (size_t)mu_pool_threads(mu_compute_pool(compute)));
    wanted = MU_MIN(MU_MIN(wanted, MOST_EXPERTS), memory / mu_expert_bytes(&shape));
    MU_SCOPED(dummies_clear) dummies all = {0};
    for (; all.count < MU_MAX(wanted, BATCH); all.count++)
        MU_TRY(mu_expert_create(compute, &shape, (mu_expert_source){.read = read_constant},
                                &all.experts[all.count]));
    double samples[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        MU_TRY(time_batch(compute, &all, i * BATCH, &samples[i]));
    *speed = mu_quantile(samples, SAMPLES, 0.75);
    return MU_OK;
}

mu_status mu_speedometer_start(mu_compute *compute, uint64_t declared, uint64_t memory,
                               mu_speedometer *out) {
    double speed = (double)declared;
    if (!declared)
        MU_TRY(measure(compute, memory, &speed));
    *out = (mu_speedometer){.pinned = declared > 0};
    for (size_t i = 0; i < MU_SPEED_READINGS; i++)
        out->readings[i] = speed;
    return MU_OK;
}

void mu_speedometer_note(mu_speedometer *meter, uint64_t expert_bytes, size_t experts, size_t pairs,
                         mu_time took) {
    if (meter->pinned || pairs > 2 * experts || expert_bytes * experts < LEAST_BATCH_BYTES)
        return;
    meter->bytes += mu_exec_work(expert_bytes, experts, pairs);
    meter->time += took;
    if (++meter->batches < READING_BATCHES || meter->time < READING_TIME)
        return;
    meter->readings[meter->next++ % MU_SPEED_READINGS] =
        (double)meter->bytes / mu_seconds(meter->time);
    meter->bytes = meter->batches = 0;
    meter->time = 0;
}

uint64_t mu_speedometer_read(const mu_speedometer *meter) {
    mu_speedometer copy = *meter;
    return (uint64_t)mu_quantile(copy.readings, MU_SPEED_READINGS, 0.5);
}
