/* Places DeepSeek-V3's experts on 1,000 workers, and then again without one of them. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/process.h"
#include "coordinator/experts/placement.h"

enum {
    LAYERS = 58,
    EXPERTS = 256,
    PLACES = LAYERS * EXPERTS,
    EXPERT_BYTES = 3 * 7168 * 2048,
    WORKERS = 1000,
    WORKERS_PER_HOST = 4,
};

typedef struct fleet {
    mu_candidate workers[WORKERS];
    uint8_t copies[WORKERS][PLACES];
} fleet;

static size_t count_planned(const mu_candidate *worker, uint8_t unless) {
    size_t count = 0;
    for (size_t place = 0; place < PLACES; place++)
        count += (worker->copies[place] & (MU_COPY_PLANNED | unless)) == MU_COPY_PLANNED;
    return count;
}

/* The furthest that a worker's experts over its speed are from the fleet's, as a fraction. */
static double unevenness(const fleet *all, uint32_t replicas) {
    double speed = 0;
    double worst = 0;
    for (const mu_candidate *each = all->workers; each < all->workers + WORKERS; each++)
        speed += each->stance == MU_STANCE_OPEN ? each->speed : 0;
    for (const mu_candidate *each = all->workers; each < all->workers + WORKERS; each++) {
        double even = (double)PLACES * replicas * each->speed / speed;
        if (each->stance == MU_STANCE_OPEN)
            worst = fmax(worst, fabs((double)count_planned(each, 0) / even - 1));
    }
    return worst;
}

/* Leaves the plan loaded. */
static mu_status time_plan(fleet *all, uint32_t replicas) {
    uint64_t expert_bytes[LAYERS];
    for (size_t layer = 0; layer < LAYERS; layer++)
        expert_bytes[layer] = EXPERT_BYTES;
    mu_shortfall lack;
    mu_time started = mu_now();
    MU_TRY(mu_place(&(mu_demand){LAYERS, EXPERTS, expert_bytes, replicas, NULL}, all->workers,
                    WORKERS, &lack));
    double seconds = mu_seconds(mu_now() - started);
    if (lack.copies > 0)
        return MU_ERROR(MU_INTERNAL, "%zu copies have no place", lack.copies);
    size_t loads = 0;
    for (size_t worker = 0; worker < WORKERS; worker++) {
        loads += count_planned(&all->workers[worker], MU_COPY_HELD);
        for (uint8_t *flags = all->copies[worker]; flags < all->copies[worker] + PLACES; flags++)
            *flags = *flags & MU_COPY_PLANNED ? MU_COPY_PLANNED | MU_COPY_HELD : 0;
    }
    printf(" %.3f s, within %.1f%%, %zu loads |", seconds, 100 * unevenness(all, replicas), loads);
    return MU_OK;
}

static mu_status print_row(uint32_t replicas, double fastest) {
    MU_SCOPED(mu_free_drop) fleet *all = NULL;
    MU_TRY(MU_NEW(all));
    unsigned short seed[3] = {1, 2, 3};
    for (uint32_t i = 0; i < WORKERS; i++)
        all->workers[i] = (mu_candidate){.host = i / WORKERS_PER_HOST,
                                         .speed = 1 + (fastest - 1) * erand48(seed),
                                         .memory = 16 * MU_GIB,
                                         .copies = all->copies[i]};
    printf("| %u | 1 to %g |", replicas, fastest);
    MU_TRY(time_plan(all, replicas));
    printf(" %zu |", count_planned(&all->workers[0], 0));
    all->workers[0].stance = MU_STANCE_LEAVING;
    MU_TRY(time_plan(all, replicas));
    printf("\n");
    return MU_OK;
}

int main(int argc, char **argv) {
    (void)argc;
    printf("| Replicas | Speeds | First plan | A lost worker's experts | The plan without it |\n"
           "|---|---|---|---|---|\n");
    mu_status status = MU_OK;
    for (uint32_t row = 0; row < 4 && !mu_failed(status); row++)
        status = print_row(1 + row / 2, row % 2 ? 4 : 1);
    return mu_process_conclude(argv[0], status);
}
