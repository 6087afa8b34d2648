/* Amounts of CPUs, GPUs, memory and whatever else users name. */
#ifndef MU_CLIENT_GROUPS_RESOURCES_H
#define MU_CLIENT_GROUPS_RESOURCES_H

#include <muster/group.h>

#include "base/status.h"
#include "base/strings.h"
#include "messages.h"

#define MU_CPU "CPU"
#define MU_GPU "GPU"
#define MU_MEMORY "memory"

/* Amounts are whole numbers of small units, so that what is taken and given back adds up. */
#define MU_ONE UINT64_C(10000)

enum {
    MU_MAX_RESOURCES = 16,
    MU_MAX_GPUS = 64,   /* of one worker */
    MU_MAX_SLOTS = 1024 /* of one group or reservation */
};

typedef struct mu_amount {
    char name[64];
    uint64_t units;
} mu_amount;

/* A plain value. Zeroed is none. */
typedef struct mu_resources {
    size_t count;
    mu_amount items[MU_MAX_RESOURCES];
} mu_resources;

/* Replaces any amount of that name. The three that Muster knows may be written in any case. */
MU_MUST_USE mu_status mu_resources_set(mu_resources *resources, const char *name, double amount);

/* Sets each NAME=COUNT. Memory's may be such as 8G. */
MU_MUST_USE mu_status mu_resources_parse(const mu_strings *texts, mu_resources *resources);

MU_MUST_USE mu_status mu_resources_read(mu_pb_resource *const *items, size_t count,
                                        mu_resources *out);

/* NULL if there is none. */
const mu_amount *mu_resources_find(const mu_resources *resources, const char *name);

/* 0 if there is none. */
uint64_t mu_resources_units(const mu_resources *resources, const char *name);

/* Fills `out`, which borrows from `resources`. */
void mu_resources_list(const mu_resources *resources, mu_resource *out);

typedef struct mu_resource_messages {
    mu_pb_resource values[MU_MAX_RESOURCES], *items[MU_MAX_RESOURCES];
} mu_resource_messages;

/* Fills `storage`, which borrows from `resources`, and returns its array for a repeated field. */
mu_pb_resource **mu_resources_to_messages(const mu_resources *resources,
                                          mu_resource_messages *storage);

/* "0.5 GPU", "2 GiB memory" */
mu_list_text mu_format_amount(const char *name, double amount);

/* Those, with commas between them, or "nothing". */
mu_list_text mu_format_resources(const mu_resources *resources);

static inline double mu_amount_of(uint64_t units) {
    return (double)units / (double)MU_ONE;
}

#endif
