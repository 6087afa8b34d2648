#include "coordinator/groups/order.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

typedef struct place {
    mu_pb_group_member *member;
    size_t node, index;
    const char *gpu;
} place;

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_ids(const char *a, const char *b) {
    uint64_t first = 0;
    uint64_t second = 0;
    bool a_is_text = mu_failed(mu_parse_count(a, &first));
    bool b_is_text = mu_failed(mu_parse_count(b, &second));
    if (a_is_text != b_is_text)
        return a_is_text - b_is_text;
    return a_is_text ? strcmp(a, b) : COMPARE(first, second);
}

static int compare_places(const void *left, const void *right) {
    const place *a = left;
    const place *b = right;
    if (a->node != b->node)
        return COMPARE(a->node, b->node);
    int by_gpu = compare_ids(a->gpu, b->gpu);
    return by_gpu ? by_gpu : COMPARE(a->index, b->index);
}

static const char *lowest_gpu(const mu_pb_group_member *member) {
    const char *lowest = member->n_gpu_ids ? member->gpu_ids[0] : "0";
    for (size_t i = 1; i < member->n_gpu_ids; i++)
        if (compare_ids(member->gpu_ids[i], lowest) < 0)
            lowest = member->gpu_ids[i];
    return lowest;
}

mu_status mu_order_by_node_and_gpu(mu_pb_group_member **members, size_t count,
                                   const char *first_node_id) {
    MU_SCOPED(mu_free_drop) place *places = NULL;
    MU_TRY(MU_NEW_ARRAY(places, count));
    for (size_t i = 0; i < count; i++) {
        size_t seen = 0;
        while (!mu_text_equal(members[seen]->node_id, members[i]->node_id))
            seen++;
        size_t node = mu_text_equal(members[i]->node_id, first_node_id) ? 0 : seen + 1;
        places[i] = (place){members[i], node, i, lowest_gpu(members[i])};
    }
    qsort(places, count, sizeof *places, compare_places);
    for (size_t i = 0; i < count; i++)
        members[i] = places[i].member;
    return MU_OK;
}
