#include "kernels/plan.h"

#include <string.h>

static size_t choose_pairs(mu_plan *plan, const mu_batch *batch, mu_row_range rows, size_t *next) {
    size_t count = 0;
    for (; *next < batch->pair_count && count < MU_PLAN_PAIRS; ++*next) {
        size_t pair = batch->order ? batch->order[*next] : *next;
        if (batch->pair_rows[pair] >= rows.first && batch->pair_rows[pair] < rows.end)
            plan->chosen[count++] = pair;
    }
    return count;
}

/* Returns the index of the expert's group, which it adds if need be. */
static uint16_t find_group(mu_plan *plan, size_t bucket_count, const mu_expert *expert) {
    uint64_t hash = (uintptr_t)expert * UINT64_C(0x9E3779B97F4A7C15) >> 32;
    size_t at = hash * bucket_count >> 32;
    while (plan->buckets[at] && plan->groups[plan->buckets[at] - 1].expert != expert)
        at = (at + 1) % bucket_count;
    if (!plan->buckets[at]) {
        plan->groups[plan->group_count++] = (mu_pair_group){.expert = expert};
        plan->buckets[at] = (uint16_t)plan->group_count;
    }
    return (uint16_t)(plan->buckets[at] - 1);
}

static void count_groups(mu_plan *plan, const mu_batch *batch, size_t count) {
    size_t bucket_count = 2 * count;
    memset(plan->buckets, 0, bucket_count * sizeof *plan->buckets);
    plan->group_count = 0;
    for (size_t i = 0; i < count; i++) {
        plan->group_of[i] = find_group(plan, bucket_count, batch->pair_experts[plan->chosen[i]]);
        plan->groups[plan->group_of[i]].count++;
    }
}

static void fill_groups(mu_plan *plan, size_t count) {
    size_t *unused = plan->sorted;
    for (size_t i = 0; i < plan->group_count; i++) {
        plan->groups[i].pairs = unused;
        unused += plan->groups[i].count;
        plan->groups[i].count = 0;
    }
    for (size_t i = 0; i < count; i++) {
        mu_pair_group *group = &plan->groups[plan->group_of[i]];
        group->pairs[group->count++] = plan->chosen[i];
    }
}

bool mu_plan_next(mu_plan *plan, const mu_batch *batch, mu_row_range rows, size_t *next) {
    size_t count = choose_pairs(plan, batch, rows, next);
    count_groups(plan, batch, count);
    fill_groups(plan, count);
    return count > 0;
}
