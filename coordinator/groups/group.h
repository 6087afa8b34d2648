/* One group: its roll of members, and the change that it is going through. */
#ifndef MU_COORDINATOR_GROUPS_GROUP_H
#define MU_COORDINATOR_GROUPS_GROUP_H

#include "coordinator/groups/groups.h"

/* An add awaits room, dials and then starts, so that nothing runs until every worker has agreed.
 * If it fails, it ends as a removal of its newcomers. */
typedef enum mu_group_phase {
    MU_GROUP_STEADY,
    MU_GROUP_AWAITING_ROOM,
    MU_GROUP_DIALLING,
    MU_GROUP_STARTING,
    MU_GROUP_REMOVING,
} mu_group_phase;

typedef struct mu_hosted_group {
    mu_list link;
    mu_groups *groups;
    char id[MU_ID_SIZE];
    mu_request *owner; /* stands for its stream; NULL once that has ended */
    char owner_id[MU_ID_SIZE];
    mu_address_text owner_address;
    mu_pb_group_settings *settings;
    mu_claim *claim;
    char job_id[MU_ID_SIZE]; /* empty until it has one, which is named after the group */

    mu_pb_group_member **roll; /* each is the `info` of a mu_hosted_member */
    size_t count, capacity;
    uint32_t last_key;

    mu_group_phase phase;
    size_t wanted; /* newcomers, who stand at the end of the roll */
    mu_room_wait wait;
    mu_status failure; /* of the change */
} mu_hosted_group;

/* On success, the group answers `owner` when it ends. */
MU_MUST_USE mu_status mu_hosted_group_create(mu_groups *groups, mu_request *owner,
                                             const mu_pb_group_settings *settings,
                                             mu_hosted_group **out);

/* Without waiting for its members to end. */
void mu_hosted_group_destroy(mu_hosted_group *group, mu_status reason);

/* May destroy it. */
void mu_hosted_group_review(mu_hosted_group *group, mu_time now);

/* Each begins a change in a steady group. A roll answers it in the end, whatever the outcome. */
void mu_hosted_group_add(mu_hosted_group *group, const mu_pb_add_members *wish);
void mu_hosted_group_remove(mu_hosted_group *group, const mu_pb_remove_members *wish);
void mu_hosted_group_sort(mu_hosted_group *group, const char *first_node_id);

/* The search starts at `*rank`, and leaves it past what it finds, since keys mostly come in the
 * order of the roll. NULL if there is none. */
struct mu_hosted_member *mu_hosted_group_find(const mu_hosted_group *group, uint32_t key,
                                              size_t *rank);

/* Passes on a member's report. Returns false if the owner is so far behind that the member should
 * be paused; it is then resumed in due course. */
bool mu_hosted_group_tell(mu_hosted_group *group, const mu_pb_member_report *report);

/* RunGroup. */
void mu_group_service_serve(mu_server *server, mu_groups *groups);

#endif
