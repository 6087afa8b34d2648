#include "coordinator/groups/group.h"

#include "base/text.h"
#include "client/groups/program.h"
#include "coordinator/groups/launch.h"
#include "coordinator/groups/member.h"
#include "coordinator/groups/order.h"
#include "coordinator/groups/reservations.h"
#include "services.h"
#include "trust/key.h"

/* Of events that the owner has not read. Each member may add one message to it. */
#define OWNER_BACKLOG MU_MIB

#define EVENT(which, ...) \
    MU_PB(group_event, .news_case = MU_PB_GROUP_EVENT_HAS_##which, __VA_ARGS__)

mu_hosted_member *mu_hosted_group_find(const mu_hosted_group *group, uint32_t key, size_t *rank) {
    for (size_t i = 0; i < group->count; i++) {
        size_t at = (*rank + i) % group->count;
        if (group->roll[at]->key == key) {
            *rank = at + 1;
            return mu_hosted_member_at(group, at);
        }
    }
    return NULL;
}

static void send_event(const mu_hosted_group *group, const mu_pb_group_event *event) {
    if (group->owner)
        mu_rpc_coordinator_run_group_report(group->owner, event);
}

static void number_ranks(const mu_hosted_group *group) {
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_at(group, rank)->rank = (uint32_t)rank;
}

static void resume_members(const mu_hosted_group *group) {
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_resume(mu_hosted_member_at(group, rank));
}

static void conclude_change(mu_hosted_group *group, mu_status outcome) {
    group->phase = MU_GROUP_STEADY;
    group->wanted = 0;
    group->failure = MU_OK;
    number_ranks(group);
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_at(group, rank)->listed = true;
    mu_pb_roll roll = MU_PB(roll, .n_members = group->count, .members = group->roll,
                            .error_code = outcome.code, .error_message = outcome.message);
    send_event(group, &EVENT(ROLL, .roll = &roll));
    resume_members(group);
}

static void begin_removal(mu_hosted_group *group) {
    group->phase = MU_GROUP_REMOVING;
    mu_claim_trim(group->claim);
    mu_groups_review_by(group->groups, 0);
}

static void on_owner_gone(void *context, mu_request *request) {
    mu_hosted_group *group = context;
    mu_request_dismiss(request);
    group->owner = NULL;
    if (group->count > 0)
        mu_log_write(&group->groups->log, MU_LOG_INFO,
                     "the owner of group %s has gone, so its members are killed", group->id);
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_dismiss(mu_hosted_member_at(group, rank), 0);
    resume_members(group);
    begin_removal(group);
}

static void on_owner_caught_up(void *group, mu_request *request) {
    mu_request_watch(request, on_owner_gone, group);
    resume_members(group);
}

bool mu_hosted_group_tell(mu_hosted_group *group, const mu_pb_member_report *report) {
    send_event(group, &EVENT(REPORT, .report = (mu_pb_member_report *)report));
    if (!group->owner || mu_request_backlog(group->owner) < OWNER_BACKLOG)
        return true;
    mu_request_when_sent(group->owner, on_owner_caught_up, group);
    return false;
}

static void discard(mu_hosted_group *group) {
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_destroy(mu_hosted_member_at(group, rank));
    mu_launch_end_job(group);
    mu_claim_drop(&group->claim);
    mu_groups_review_by(group->groups, 0);
    mu_list_remove(&group->link);
    mu_pb_drop(&group->settings);
    free(group->roll);
    free(group);
}

MU_DEFINE_DROP(mu_hosted_group, discard);

void mu_hosted_group_destroy(mu_hosted_group *group, mu_status reason) {
    if (group->owner)
        mu_request_fail(MU_TAKE(group->owner), reason);
    discard(group);
}

mu_status mu_hosted_group_create(mu_groups *groups, mu_request *owner,
                                 const mu_pb_group_settings *settings, mu_hosted_group **out) {
    mu_resources shape;
    MU_TRY(mu_program_check(settings->program));
    MU_TRY(mu_resources_read(settings->resources, settings->n_resources, &shape));
    MU_SCOPED(mu_hosted_group_drop) mu_hosted_group *group = NULL;
    MU_TRY(MU_NEW(group));
    *group = (mu_hosted_group){.groups = groups, .owner_address = mu_request_peer(owner)};
    MU_SET_TEXT(group->owner_id, mu_request_identity(owner)->id);
    MU_TRY(mu_id_generate('g', group->id));
    MU_TRY(MU_PB_CLONE(group->settings, settings));
    MU_TRY(*settings->reservation
               ? mu_reservations_join(groups, settings->reservation, &shape, &group->claim)
               : mu_claim_create(&groups->pool, group->id, &shape, settings->placement,
                                 &group->claim));
    group->owner = owner;
    mu_request_watch(owner, on_owner_gone, group);
    mu_list_append(&groups->groups, &group->link);
    *out = MU_TAKE(group);
    return MU_OK;
}

static mu_status check_reservation(const mu_hosted_group *group, size_t wanted, mu_time now) {
    mu_claim_counts counts = mu_claim_count(group->claim, now);
    if (!group->claim->kept)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the reservation has been released");
    if (wanted > counts.slots - counts.taken)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "%zu members are wanted, and %zu of the reservation's %zu slots are unused",
                        wanted, counts.slots - counts.taken, counts.slots);
    return MU_OK;
}

static mu_status size_is_fixed(void) {
    return MU_ERROR(MU_FAILED_PRECONDITION,
                    "the members are the ranks of a job, whose size is fixed: start a new group");
}

static mu_status begin_add(mu_hosted_group *group, const mu_pb_add_members *wish) {
    if (*group->job_id)
        return size_is_fixed();
    if (wish->count == 0 || wish->count > MU_MAX_SLOTS - group->count)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a group has from 1 to %d workers, not %zu",
                        MU_MAX_SLOTS, wish->count ? group->count + wish->count : 0);
    MU_TRY(MU_RESERVE(group->roll, group->capacity, group->count + wish->count));
    MU_TRY(mu_room_wait_begin(group->groups, wish->timeout_seconds, &group->wait));
    return *group->settings->reservation ? MU_OK : mu_claim_grow(group->claim, wish->count);
}

void mu_hosted_group_add(mu_hosted_group *group, const mu_pb_add_members *wish) {
    group->phase = MU_GROUP_AWAITING_ROOM;
    group->wanted = wish->count;
    group->failure = begin_add(group, wish);
    if (mu_failed(group->failure))
        begin_removal(group);
}

static bool names_everyone(const mu_hosted_group *group, const mu_pb_remove_members *wish) {
    bool named[MU_MAX_SLOTS] = {0};
    size_t count = 0;
    for (size_t i = 0, next = 0; i < wish->n_keys; i++) {
        if (mu_hosted_group_find(group, wish->keys[i], &next) && !named[next - 1]) {
            named[next - 1] = true;
            count++;
        }
    }
    return count == group->count;
}

void mu_hosted_group_remove(mu_hosted_group *group, const mu_pb_remove_members *wish) {
    if (*group->job_id && !names_everyone(group, wish)) {
        conclude_change(group, size_is_fixed());
        return;
    }
    mu_time patience = wish->patience_seconds > 0 ? mu_span_of(wish->patience_seconds) : 0;
    for (size_t i = 0, rank = 0; i < wish->n_keys; i++) {
        mu_hosted_member *member = mu_hosted_group_find(group, wish->keys[i], &rank);
        if (member)
            mu_hosted_member_dismiss(member, patience);
    }
    begin_removal(group);
}

void mu_hosted_group_sort(mu_hosted_group *group, const char *first_node_id) {
    conclude_change(group,
                    *group->job_id
                        ? MU_ERROR(MU_FAILED_PRECONDITION,
                                   "the members are the ranks of a job, and were sorted for it")
                        : mu_order_by_node_and_gpu(group->roll, group->count, first_node_id));
}

static mu_status await_room(mu_hosted_group *group, mu_time now) {
    if (*group->settings->reservation)
        MU_TRY(check_reservation(group, group->wanted, now));
    if (mu_claim_count(group->claim, now).vacant < group->wanted) {
        char *news = NULL;
        MU_TRY(mu_room_wait_go_on(group->groups, group->claim, &group->wait, &news));
        if (news)
            send_event(group, &EVENT(SHORTFALL, .shortfall = news));
        return MU_OK;
    }
    for (size_t i = 0; i < group->wanted; i++) {
        mu_hosted_member *member = NULL;
        MU_TRY(mu_hosted_member_create(group, mu_claim_take(group->claim, now), &member));
        group->roll[group->count++] = &member->info;
    }
    if (group->settings->job)
        MU_TRY(mu_order_by_node_and_gpu(group->roll, group->count, ""));
    number_ranks(group);
    group->phase = MU_GROUP_DIALLING;
    return MU_OK;
}

static mu_status await_newcomers(mu_hosted_group *group, mu_member_state state, bool *all) {
    *all = true;
    for (size_t rank = group->count - group->wanted; rank < group->count; rank++) {
        const mu_hosted_member *member = mu_hosted_member_at(group, rank);
        MU_TRY(member->end);
        *all &= member->state == state;
    }
    return MU_OK;
}

static mu_status go_on_adding(mu_hosted_group *group, mu_time now) {
    if (group->phase == MU_GROUP_AWAITING_ROOM)
        return await_room(group, now);
    bool dialling = group->phase == MU_GROUP_DIALLING;
    bool all = false;
    MU_TRY(await_newcomers(group, dialling ? MU_MEMBER_READY : MU_MEMBER_RUNNING, &all));
    if (all && dialling) {
        MU_TRY(mu_launch_newcomers(group));
        group->phase = MU_GROUP_STARTING;
    } else if (all) {
        conclude_change(group, MU_OK);
    }
    return MU_OK;
}

static void go_on_removing(mu_hosted_group *group) {
    for (size_t rank = 0; rank < group->count; rank++)
        if (mu_hosted_member_at(group, rank)->dismissed && !group->roll[rank]->ended)
            return;
    size_t kept = 0;
    for (size_t rank = 0; rank < group->count; rank++) {
        if (mu_hosted_member_at(group, rank)->dismissed)
            mu_hosted_member_destroy(mu_hosted_member_at(group, rank));
        else
            group->roll[kept++] = group->roll[rank];
    }
    group->count = kept;
    if (kept == 0)
        mu_launch_end_job(group);
    if (group->owner)
        conclude_change(group, group->failure);
    else
        discard(group);
}

void mu_hosted_group_review(mu_hosted_group *group, mu_time now) {
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_review(mu_hosted_member_at(group, rank));
    if (group->phase == MU_GROUP_REMOVING) {
        go_on_removing(group);
    } else if (group->phase != MU_GROUP_STEADY &&
               mu_failed(group->failure = go_on_adding(group, now))) {
        for (size_t rank = 0; rank < group->count; rank++)
            if (!mu_hosted_member_at(group, rank)->listed)
                mu_hosted_member_dismiss(mu_hosted_member_at(group, rank), 0);
        begin_removal(group);
    }
}
