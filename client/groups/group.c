/* Starting a group, changing its members, and ending it. */
#include "client/groups/group.h"

#include <signal.h>

#include "base/lock.h"
#include "base/sized.h"
#include "client/cluster.h"
#include "client/groups/reservation.h"
#include "client/groups/ship.h"
#include "client/handles.h"

#define USUAL_PATIENCE_S 5
#define SEIZING_INTERVAL (10 * MU_MILLISECOND)

mu_status mu_group_check_running(const mu_group *group) {
    if (!group->started)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the group has been shut down: start it again");
    return group->cut;
}

mu_status mu_group_check_index(const mu_group *group, size_t index) {
    if (index >= group->shown)
        return MU_ERROR(MU_OUT_OF_RANGE, "the index %zu is out of range for %zu workers", index,
                        group->shown);
    return MU_OK;
}

static mu_status check_running(mu_group *group) {
    MU_LOCKED(&group->lock);
    return mu_group_check_running(group);
}

/* Fills `keys`. NULL `indexes` mean `count` members from `first` on. */
static mu_status ask_to_end(mu_group *group, const size_t *indexes, size_t first, size_t count,
                            uint32_t *keys) {
    MU_SCOPED(mu_blob_drop) mu_blob *end = NULL;
    MU_TRY(mu_blob_create(MU_FRAME_HEADER_BYTES, &end));
    mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_END, 0}, end->data);
    MU_LOCKED(&group->lock);
    for (size_t i = 0; indexes && i < count; i++)
        MU_TRY(mu_group_check_index(group, indexes[i]));
    for (size_t i = 0; i < count; i++) {
        mu_mailbox *box = group->boxes[indexes ? indexes[i] : first + i];
        keys[i] = box->member->key;
        box->leaving = true;
        if (group->settings->program->kind == MU_PB_PROGRAM_KIND_LIBRARY)
            MU_TRY(mu_mailbox_post(box, end, NULL));
    }
    return MU_OK;
}

/* `changing` keeps the roll as it is, here and in what follows. */
static mu_status dismiss(mu_group *group, const size_t *indexes, size_t first, size_t count,
                         double patience_s) {
    MU_SCOPED(mu_free_drop) uint32_t *keys = NULL;
    MU_TRY(MU_NEW_ARRAY(keys, count));
    MU_TRY(ask_to_end(group, indexes, first, count, keys));
    mu_pb_remove_members wish =
        MU_PB(remove_members, .n_keys = count, .keys = keys, .patience_seconds = patience_s);
    return mu_line_change(group, &MU_GROUP_WISH(REMOVE, .remove = &wish));
}

static mu_status ship(mu_group *group, size_t first) {
    MU_LOCKED(&group->lock);
    for (size_t i = first; group->shipment && i < group->count; i++)
        MU_TRY(mu_mailbox_post(group->boxes[i], group->shipment, NULL));
    mu_line_send(group);
    return MU_OK;
}

static mu_status add(mu_group *group, uint32_t count) {
    size_t first = group->count;
    mu_pb_add_members wish =
        MU_PB(add_members, .count = count, .timeout_seconds = group->options.timeout_s);
    MU_TRY(mu_line_change(group, &MU_GROUP_WISH(ADD, .add = &wish)));
    mu_status ready = ship(group, first);
    if (!mu_failed(ready) && group->settings->program->kind == MU_PB_PROGRAM_KIND_LIBRARY)
        ready = mu_group_load_library(group, first);
    if (mu_failed(ready)) {
        MU_TRY(dismiss(group, NULL, first, group->count - first, 0));
        return ready;
    }
    MU_LOCKED(&group->lock);
    group->shown = group->count;
    group->started = true;
    return MU_OK;
}

mu_status mu_group_start(mu_group *group) {
    MU_LOCKED(&group->changing);
    if (group->started)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the group has been started already: shut it down first");
    group->settings->restarts = group->starts++;
    mu_status status = mu_line_open(group);
    if (!mu_failed(status))
        status = add(group, group->options.num_workers);
    if (mu_failed(status))
        mu_line_close(group);
    return status;
}

/* Another thread's change may be waiting for room, or for a library that never loads. */
static void seize(mu_group *group, mu_time deadline) {
    while (pthread_mutex_trylock(&group->changing) != 0) {
        MU_LOCKED(&group->lock);
        if (mu_now() >= deadline)
            mu_line_fail(group, MU_GROUP_SHUT_DOWN);
        mu_group_await_change(group, mu_now() + SEIZING_INTERVAL);
    }
}

void mu_group_shutdown(mu_group *group, double patience_s) {
    seize(group, patience_s > 0 ? mu_deadline_in(patience_s) : 0);
    /* If this fails, the end of the stream kills them. */
    mu_status ended = group->started ? dismiss(group, NULL, 0, group->count, patience_s) : MU_OK;
    (void)ended;
    mu_line_close(group);
    pthread_mutex_unlock(&group->changing);
}

static mu_status read_options(mu_group *group) {
    mu_group_options *options = &group->options;
    const mu_reservation *reservation = options->placement_group;
    options->num_workers = MU_MAX(options->num_workers, 1);
    if (reservation && !options->resources_per_worker)
        group->resources = reservation->resources;
    else
        MU_TRY(mu_terms_read_resources(options->resources_per_worker, options->resource_count,
                                       &group->resources));
    mu_resources_list(&group->resources, group->resource_list);
    MU_TRY(mu_terms_read_group(options, &group->resources, reservation ? reservation->id : "",
                               &group->settings));
    return options->ship ? mu_ship_pack(options->ship, options->excludes, &group->shipment) : MU_OK;
}

mu_status mu_group_create(mu_cluster *cluster, const mu_group_options *options, mu_group **out) {
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    MU_TRY(MU_NEW(group));
    *group = (mu_group){.cluster = cluster,
                        .changing = PTHREAD_MUTEX_INITIALIZER,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    MU_TRY(mu_read_sized(options, &group->options, sizeof group->options));
    MU_TRY(read_options(group));
    MU_TRY(mu_group_start(group));
    *out = MU_TAKE(group);
    return MU_OK;
}

void mu_group_destroy(mu_group *group) {
    if (!group)
        return;
    mu_group_shutdown(group, USUAL_PATIENCE_S);
    mu_pb_drop(&group->settings);
    mu_blob_release(group->shipment);
    pthread_cond_destroy(&group->changed);
    pthread_mutex_destroy(&group->lock);
    pthread_mutex_destroy(&group->changing);
    free(group);
}

mu_status mu_group_add_workers(mu_group *group, uint32_t count) {
    MU_LOCKED(&group->changing);
    MU_TRY(check_running(group));
    return add(group, count);
}

mu_status mu_group_remove_workers(mu_group *group, const size_t *indexes, size_t count,
                                  double patience_s) {
    MU_LOCKED(&group->changing);
    MU_TRY(check_running(group));
    if (group->options.job)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the ranks of a job end together, by a shutdown");
    return dismiss(group, indexes, 0, indexes ? count : 0, patience_s);
}

mu_status mu_group_sort_workers_by_node_id_and_gpu_id(mu_group *group, const char *first_node_id) {
    MU_LOCKED(&group->changing);
    MU_TRY(check_running(group));
    mu_pb_sort_members wish = MU_PB(sort_members, .first_node_id = (char *)first_node_id);
    return mu_line_change(group, &MU_GROUP_WISH(SORT, .sort = &wish));
}

size_t mu_group_len(mu_group *group) {
    MU_LOCKED(&group->lock);
    return group->shown;
}

const mu_resource *mu_group_get_resources_per_worker(const mu_group *group, size_t *count) {
    *count = group->resources.count;
    return group->resource_list;
}

mu_status mu_group_member(mu_group *group, size_t index, mu_member_metadata *out) {
    MU_LOCKED(&group->lock);
    MU_TRY(mu_group_check_index(group, index));
    const mu_pb_group_member *member = group->boxes[index]->member;
    mu_member_metadata metadata = {.node_id = member->node_id,
                                   .node_ip = member->node_ip,
                                   .host_name = member->host_name,
                                   .gpu_ids = (const char *const *)member->gpu_ids,
                                   .gpu_count = member->n_gpu_ids,
                                   .pid = member->pid};
    return mu_write_sized(out, &metadata, sizeof metadata);
}

mu_status mu_group_signal(mu_group *group, int number) {
    if (number <= 0 || number >= NSIG)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there is no signal %d", number);
    MU_LOCKED(&group->lock);
    MU_TRY(mu_group_check_running(group));
    return mu_line_ask(group, &MU_GROUP_WISH(SIGNAL, .signal = (uint32_t)number));
}

static size_t count_running(const mu_group *group) {
    size_t running = 0;
    for (size_t i = 0; i < group->shown; i++)
        running += !mu_failed(group->boxes[i]->end);
    return running;
}

size_t mu_group_running(mu_group *group) {
    MU_LOCKED(&group->lock);
    return count_running(group);
}

/* NULL if none has. */
static const mu_mailbox *first_to_fail(const mu_group *group) {
    const mu_mailbox *first = NULL;
    for (size_t i = 0; i < group->shown; i++)
        if (group->boxes[i]->exit_status && (!first || group->boxes[i]->ended < first->ended))
            first = group->boxes[i];
    return first;
}

mu_status mu_group_wait(mu_group *group, double timeout_s, int *exit_status) {
    mu_time deadline = mu_deadline_in(timeout_s);
    MU_LOCKED(&group->lock);
    while (!first_to_fail(group) && count_running(group) > 0 &&
           mu_group_await_change(group, deadline))
        continue;
    const mu_mailbox *failed = first_to_fail(group);
    mu_status outcome = failed ? failed->end : mu_group_check_running(group);
    if (!mu_failed(outcome) && count_running(group) > 0)
        outcome = MU_ERROR(MU_DEADLINE_EXCEEDED, "%zu members are still running after %g s",
                           count_running(group), timeout_s);
    if (exit_status)
        *exit_status = failed ? failed->exit_status : -(int)mu_failed(outcome);
    return outcome;
}
