#include "coordinator/collectives/terms.h"

#include "tensor/piece.h"

/* For the rounds that one session has in flight. */
#define MOST_IN_FLIGHT (32 * MU_MIB)

/* Larger is no faster, and keeps the cache and the heap less warm. */
#define LARGEST_PART (512 * MU_KIB)

/* Of a spread job's call, so that a small one takes no detour and a large one costs little here. */
#define SPREAD_HEAD (16 * MU_KIB)

enum {
    BUDGET_SHARE = 8,
    SMALLEST_PART = 256,
    NARROWEST_WINDOW = 2,
    WIDEST_WINDOW = 8
};

/* A power of two, which every type's size divides. */
static uint32_t part_within(size_t bytes) {
    size_t part = LARGEST_PART;
    while (part > bytes && part > SMALLEST_PART)
        part /= 2;
    return (uint32_t)part;
}

mu_pb_job_terms mu_job_terms(mu_pb_job_settings *settings, size_t budget) {
    size_t ranks = settings->world_size;
    size_t in_flight = MU_MIN(MOST_IN_FLIGHT, budget / BUDGET_SHARE);
    uint32_t part = part_within(in_flight / (NARROWEST_WINDOW * ranks));
    size_t window = MU_MIN(MU_MAX(in_flight / (part * ranks), NARROWEST_WINDOW), WIDEST_WINDOW);
    return MU_PB(job_terms, .settings = settings,
                 .head_bytes = settings->spread ? (uint32_t)MU_MIN(part, SPREAD_HEAD) : part,
                 .part_bytes = part,
                 .gather_part_bytes = part_within(MU_MIN(part, MU_MAX_PART_BYTES / ranks)),
                 .window = (uint32_t)window);
}
