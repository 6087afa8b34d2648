/* Calling a library's functions on a group's members. */
#include "base/lock.h"
#include "base/text.h"
#include "client/groups/group.h"

static mu_status make_call(const char *function, const void *argument, size_t size, mu_blob **out) {
    size_t name = strlen(function) + 1;
    MU_TRY(mu_blob_create(MU_FRAME_HEADER_BYTES + name + MU_MIN(size, SIZE_MAX / 2), out));
    mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_CALL, name + size}, (*out)->data);
    memcpy((*out)->data + MU_FRAME_HEADER_BYTES, function, name);
    if (size > 0)
        memcpy((*out)->data + MU_FRAME_HEADER_BYTES + name, argument, size);
    return MU_OK;
}

/* Under the lock. */
static mu_status post(mu_group *group, mu_blob *call, size_t first, size_t count,
                      mu_future **futures) {
    for (size_t i = 0; i < count; i++) {
        mu_status made = MU_NEW(futures[i]);
        if (mu_failed(made)) {
            while (i > 0)
                free(futures[--i]);
            return made;
        }
    }
    for (size_t i = 0; i < count; i++) {
        futures[i]->group = group;
        MU_TRY(mu_mailbox_post(group->boxes[first + i], call, futures[i]));
    }
    mu_line_send(group);
    return MU_OK;
}

/* On the member at `*index`, or on all if that is NULL. */
static mu_status begin(mu_group *group, const size_t *index, const char *function,
                       const void *argument, size_t size, mu_future **futures, size_t count) {
    if (group->settings->program->kind != MU_PB_PROGRAM_KIND_LIBRARY)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the group runs a command, and has no functions");
    if (!mu_text_is_set(function) || (size > 0 && !argument))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a call needs a function's name and its argument");
    MU_SCOPED(mu_blob_drop) mu_blob *call = NULL;
    MU_TRY(make_call(function, argument, size, &call));
    MU_LOCKED(&group->lock);
    MU_TRY(mu_group_check_running(group));
    if (index)
        MU_TRY(mu_group_check_index(group, *index));
    else if (count != group->shown)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "there is room for %zu results, and the group has %zu workers", count,
                        group->shown);
    return post(group, call, index ? *index : 0, count, futures);
}

mu_status mu_group_execute_async(mu_group *group, const char *function, const void *argument,
                                 size_t size, mu_future **futures, size_t count) {
    return begin(group, NULL, function, argument, size, futures, count);
}

mu_status mu_group_execute_single_async(mu_group *group, size_t index, const char *function,
                                        const void *argument, size_t size, mu_future **out) {
    return begin(group, &index, function, argument, size, out, 1);
}

/* Fails with the first failure. `*awaited` is the group of one that is not done, or else NULL. */
static mu_status review(mu_future *const *futures, size_t count, mu_group **awaited) {
    *awaited = NULL;
    for (size_t i = 0; i < count; i++) {
        if (futures[i]->done)
            MU_TRY(futures[i]->outcome);
        else if (*awaited && *awaited != futures[i]->group)
            return MU_ERROR(MU_INVALID_ARGUMENT, "the futures are of different groups");
        else
            *awaited = futures[i]->group;
    }
    return MU_OK;
}

mu_status mu_futures_wait(mu_future *const *futures, size_t count, double timeout_s) {
    mu_time deadline = mu_deadline_in(timeout_s);
    mu_group *awaited = NULL;
    MU_TRY(review(futures, count, &awaited));
    if (!awaited)
        return MU_OK;
    MU_LOCKED(&awaited->lock);
    for (;;) {
        MU_TRY(review(futures, count, &awaited));
        if (!awaited)
            return MU_OK;
        if (!mu_group_await_change(awaited, deadline))
            return MU_ERROR(MU_DEADLINE_EXCEEDED, "a call is still running after %g s", timeout_s);
    }
}

mu_result mu_future_result(const mu_future *future) {
    return future->done ? future->result : (mu_result){0};
}

/* Returns false if it is done after all. */
static bool leave_to_mailbox(mu_future *future) {
    MU_LOCKED(&future->group->lock);
    return future->released = !future->done;
}

void mu_future_release(mu_future *future) {
    if (!future || (!future->done && leave_to_mailbox(future)))
        return;
    free(future->result.data);
    free(future);
}

/* Releases the futures. `results` may be NULL. */
static mu_status collect(mu_future **futures, size_t count, mu_result *results) {
    mu_status status = mu_futures_wait(futures, count, 0);
    for (size_t i = 0; i < count; i++) {
        if (results && !mu_failed(status))
            results[i] = (mu_result){MU_TAKE(futures[i]->result.data), futures[i]->result.size};
        mu_future_release(futures[i]);
    }
    return status;
}

mu_status mu_group_execute(mu_group *group, const char *function, const void *argument, size_t size,
                           mu_result *results, size_t count) {
    MU_SCOPED(mu_free_drop) mu_future **futures = NULL;
    MU_TRY(MU_NEW_ARRAY(futures, count));
    MU_TRY(mu_group_execute_async(group, function, argument, size, futures, count));
    return collect(futures, count, results);
}

mu_status mu_group_execute_single(mu_group *group, size_t index, const char *function,
                                  const void *argument, size_t size, mu_result *out) {
    mu_future *future = NULL;
    MU_TRY(mu_group_execute_single_async(group, index, function, argument, size, &future));
    return collect(&future, 1, out);
}

static mu_status begin_loading(mu_group *group, size_t first, mu_future **futures) {
    MU_SCOPED(mu_blob_drop) mu_blob *call = NULL;
    MU_TRY(make_call("", NULL, 0, &call));
    MU_LOCKED(&group->lock);
    return post(group, call, first, group->count - first, futures);
}

mu_status mu_group_load_library(mu_group *group, size_t first) {
    MU_SCOPED(mu_free_drop) mu_future **futures = NULL;
    MU_TRY(MU_NEW_ARRAY(futures, group->count - first));
    MU_TRY(begin_loading(group, first, futures));
    return collect(futures, group->count - first, NULL);
}
