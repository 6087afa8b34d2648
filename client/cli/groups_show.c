/* Groups, reservations and demand, for `muster status`. */
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/table.h"
#include "client/groups/resources.h"

static mu_list_text describe(mu_pb_resource *const *items, size_t count) {
    mu_resources resources;
    return mu_failed(mu_resources_read(items, count, &resources)) ? (mu_list_text){"?"}
                                                                  : mu_format_resources(&resources);
}

static mu_status print_nodes(const mu_pb_status_reply *status) {
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "WORKER\tFOR GROUPS\tFREE"));
    for (size_t i = 0; i < status->n_nodes; i++) {
        const mu_pb_node_info *node = status->nodes[i];
        MU_TRY(mu_strings_format(&table, "%s\t%s\t%s", node->id,
                                 describe(node->total, node->n_total).text,
                                 describe(node->free, node->n_free).text));
    }
    mu_table_print(&table);
    return MU_OK;
}

static mu_status print_groups(const mu_pb_status_reply *status) {
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "GROUP\tOWNER\tMEMBERS\tRUNS"));
    for (size_t i = 0; i < status->n_groups; i++) {
        const mu_pb_group_info *group = status->groups[i];
        size_t running = 0;
        for (size_t j = 0; j < group->n_members; j++)
            running += group->members[j]->pid && !group->members[j]->ended;
        MU_TRY(mu_strings_format(&table, "%s\t%s\t%zu of %zu\t%s", group->id, group->owner, running,
                                 group->n_members, *group->program ? group->program : "-"));
    }
    mu_table_print(&table);
    return MU_OK;
}

mu_status mu_print_groups(const mu_pb_status_reply *status) {
    if (status->n_nodes > 0) {
        putchar('\n');
        MU_TRY(print_nodes(status));
    }
    if (status->n_groups > 0) {
        putchar('\n');
        MU_TRY(print_groups(status));
    }
    for (size_t i = 0; i < status->n_reservations; i++) {
        const mu_pb_claim_info *claim = status->reservations[i];
        printf("Reservation %s has %u of %u slots of %s\n", claim->id,
               claim->slots - claim->awaited, claim->slots,
               describe(claim->resources, claim->n_resources).text);
    }
    for (size_t i = 0; i < status->n_demand; i++)
        printf("%s is waiting: %s\n", status->demand[i]->id, status->demand[i]->shortfall);
    return MU_OK;
}
