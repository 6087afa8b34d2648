#include "coordinator/groups/describe.h"

#include "client/groups/program.h"
#include "coordinator/groups/group.h"

static mu_status add_group(mu_hosted_group *group, const mu_identity *caller, mu_messages *out) {
    mu_program_text program = mu_program_describe(group->settings->program);
    return mu_messages_add(out,
                           &MU_PB(group_info, .id = group->id, .owner = group->owner_id,
                                  .program = caller->role == MU_PB_ROLE_ADMIN ? program.text : NULL,
                                  .n_members = group->count, .members = group->roll,
                                  .job = *group->job_id ? group->id : NULL,
                                  .reservation = group->settings->reservation)
                                .base);
}

static mu_status add_claim(const mu_pool *pool, mu_claim *claim, mu_findings *out) {
    mu_time now = mu_now();
    mu_claim_counts counts = mu_claim_count(claim, now);
    mu_claim_shortfall shortfall = mu_claim_shortfall_of(pool, claim, now);
    mu_resource_messages shape;
    mu_pb_claim_info info = MU_PB(
        claim_info, .id = claim->id, .n_resources = claim->shape.count,
        .resources = mu_resources_to_messages(&claim->shape, &shape), .placement = claim->placement,
        .slots = (uint32_t)counts.slots, .awaited = (uint32_t)counts.awaited,
        .lacking = (uint32_t)shortfall.lacking, .shortfall = shortfall.text);
    if (claim->kept)
        MU_TRY(mu_messages_add(&out->reservations, &info.base));
    return counts.awaited ? mu_messages_add(&out->demand, &info.base) : MU_OK;
}

static mu_status add_node(mu_node *node, mu_messages *out) {
    mu_resource_messages total;
    mu_resource_messages spare;
    return mu_messages_add(out, &MU_PB(node_info, .id = node->id, .n_total = node->total.count,
                                       .total = mu_resources_to_messages(&node->total, &total),
                                       .n_free = node->free.count,
                                       .free = mu_resources_to_messages(&node->free, &spare))
                                     .base);
}

mu_status mu_groups_describe(const mu_groups *groups, const mu_identity *caller, mu_findings *out) {
    MU_LIST_EACH (at, &groups->groups)
        MU_TRY(add_group(MU_OWNER(at, mu_hosted_group, link), caller, &out->groups));
    MU_LIST_EACH (at, &groups->pool.claims)
        MU_TRY(add_claim(&groups->pool, MU_OWNER(at, mu_claim, link), out));
    MU_LIST_EACH (at, &groups->pool.nodes)
        if (MU_OWNER(at, mu_node, link)->hello->offer)
            MU_TRY(add_node(MU_OWNER(at, mu_node, link), &out->nodes));
    return MU_OK;
}
