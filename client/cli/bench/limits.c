#include "client/cli/bench/limits.h"

#include "base/clock.h"
#include "kernels/expert.h"

/* In a sample, for each thread. */
#define READ_BYTES (192 * MU_MIB)
#define MULTIPLY_TASKS 256

enum {
    MULTIPLY_TASK_ROUNDS = 50000, /* about 0.1 ms */
    PIECES = 3,                   /* tasks that read one expert */
    PIECE_UNIT = 2048,            /* divides into parts that suit the probe, for every way */
};

typedef struct read_way {
    size_t streams;
    size_t distance;
} read_way;

static const read_way read_ways[MU_READ_WAYS] = {
    {1, 0}, {1, 1024}, {1, 6656}, {2, 0}, {2, 1024}, {4, 0}, {4, 1024}, {8, 0},
};

typedef struct reading {
    const mu_limits *limits;
    read_way way;
    size_t piece_bytes;
} reading;

static double tasks_a_second(mu_pool *pool, size_t count, mu_pool_task task, void *context) {
    mu_time start = mu_now();
    mu_pool_run_ranges(pool, count, task, context);
    return (double)count / mu_seconds(mu_now() - start);
}

static void read_piece(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const reading *self = context;
    const mu_expert *expert = mu_layers_peek(self->limits->layers, index / PIECES);
    self->limits->probes->read(expert->memory.data + index % PIECES * self->piece_bytes,
                               self->piece_bytes, self->way.streams, self->way.distance);
}

double mu_limits_read(const mu_limits *limits, size_t way) {
    size_t expert_bytes = mu_layers_peek(limits->layers, 0)->memory.size;
    size_t experts = MU_MIN(mu_divide_up(READ_BYTES * mu_pool_threads(limits->pool), expert_bytes),
                            mu_layers_count(limits->layers));
    /* An odd number of units, so that the streams fall in different cache sets. */
    size_t units = (expert_bytes / PIECES / PIECE_UNIT - 1) | 1;
    reading self = {limits, read_ways[way], units * PIECE_UNIT};
    double rate = tasks_a_second(limits->pool, experts * PIECES, read_piece, &self);
    mu_layers_advance(limits->layers, experts);
    return rate * (double)self.piece_bytes;
}

static void multiply_add(void *context, size_t index, uint32_t thread) {
    (void)index;
    (void)thread;
    const mu_probes *probes = context;
    probes->multiply_add(MULTIPLY_TASK_ROUNDS);
}

double mu_limits_multiply_add(const mu_limits *limits, size_t way) {
    (void)way;
    mu_probes probes = *limits->probes;
    size_t count = (size_t)MULTIPLY_TASKS * mu_pool_threads(limits->pool);
    uint64_t task_operations = probes.multiply_add(1) * MULTIPLY_TASK_ROUNDS;
    return tasks_a_second(limits->pool, count, multiply_add, &probes) * (double)task_operations;
}
