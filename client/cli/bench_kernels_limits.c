#include "client/cli/bench_kernels_limits.h"

#include <string.h>

#include "base/clock.h"
#include "kernels/arena.h"

/* Not a power of two, so that a task's streams fall in different cache sets. */
#define READ_TASK_BYTES (MU_MIB + 34 * MU_KIB)

enum {
    READ_TASKS = 256,             /* in a sample, for each thread */
    MULTIPLY_TASKS = 256,         /* likewise */
    MULTIPLY_TASK_ROUNDS = 50000, /* about 0.1 ms */
    TRIALS = 5,                   /* of each way to read */
};

typedef struct read_style {
    size_t streams;
    size_t distance;
} read_style;

static const read_style styles[] = {
    {1, 0},    {1, 256},  {1, 1024}, {1, 3072}, {1, 6656}, {1, 16384}, {2, 0},    {2, 1024},
    {2, 3072}, {2, 6144}, {4, 0},    {4, 1024}, {4, 3072}, {8, 0},     {8, 1024},
};

struct mu_limits {
    mu_probes probes;
    mu_pool *pool;
    mu_block memory;
    size_t next_task; /* samples go round the memory, so that none finds its bytes in a cache */
    read_style style;
};

static int compare_samples(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

double mu_median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, compare_samples);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

static double tasks_a_second(mu_limits *limits, size_t count, mu_pool_task task) {
    mu_time start = mu_now();
    mu_pool_run(limits->pool, count, task, limits);
    return (double)count / mu_seconds(mu_now() - start);
}

static void read_task(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const mu_limits *limits = context;
    size_t place = (limits->next_task + index) % (limits->memory.size / READ_TASK_BYTES);
    limits->probes.read(limits->memory.data + place * READ_TASK_BYTES, READ_TASK_BYTES,
                        limits->style.streams, limits->style.distance);
}

double mu_limits_read(mu_limits *limits) {
    size_t count = (size_t)READ_TASKS * mu_pool_threads(limits->pool);
    double rate = tasks_a_second(limits, count, read_task);
    limits->next_task += count;
    return rate * READ_TASK_BYTES;
}

static void multiply_task(void *context, size_t index, uint32_t thread) {
    (void)index;
    (void)thread;
    const mu_limits *limits = context;
    limits->probes.multiply_add(MULTIPLY_TASK_ROUNDS);
}

double mu_limits_multiply_add(mu_limits *limits) {
    size_t count = (size_t)MULTIPLY_TASKS * mu_pool_threads(limits->pool);
    uint64_t task_operations = limits->probes.multiply_add(1) * MULTIPLY_TASK_ROUNDS;
    return tasks_a_second(limits, count, multiply_task) * (double)task_operations;
}

/* The styles take turns, so that a slow moment does not count against one of them. */
static void choose_style(mu_limits *limits) {
    double rates[MU_COUNT(styles)][TRIALS];
    for (size_t trial = 0; trial < TRIALS; trial++) {
        for (size_t i = 0; i < MU_COUNT(styles); i++) {
            limits->style = styles[i];
            rates[i][trial] = mu_limits_read(limits);
        }
    }
    size_t best = 0;
    for (size_t i = 1; i < MU_COUNT(styles); i++)
        if (mu_median(rates[i], TRIALS) > mu_median(rates[best], TRIALS))
            best = i;
    limits->style = styles[best];
}

mu_status mu_limits_create(mu_probes probes, mu_pool *pool, uint64_t bytes, mu_limits **out) {
    MU_SCOPED(mu_arena_drop) mu_arena *arena = NULL;
    MU_SCOPED(mu_limits_drop) mu_limits *limits = NULL;
    MU_TRY(mu_arena_create(&arena));
    MU_TRY(MU_NEW(limits));
    *limits = (mu_limits){.probes = probes, .pool = pool};
    MU_TRY(mu_arena_take(arena, MU_MAX(bytes, READ_TASK_BYTES), &limits->memory));
    /* Until it is written, all of it is the same page of zeros. */
    memset(limits->memory.data, 0x5A, limits->memory.size);
    choose_style(limits);
    *out = MU_TAKE(limits);
    return MU_OK;
}

void mu_limits_destroy(mu_limits *limits) {
    mu_block_release(&limits->memory);
    free(limits);
}
