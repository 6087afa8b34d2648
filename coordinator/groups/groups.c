#include "coordinator/groups/groups.h"

#include "base/text.h"
#include "coordinator/groups/group.h"
#include "coordinator/groups/reservations.h"

#define USUAL_WAIT (60 * MU_SECOND)

void mu_groups_review_by(mu_groups *groups, mu_time when) {
    mu_timer_hasten(groups->engine, &groups->review, when);
}

static void review(mu_timer *timer) {
    mu_groups *groups = MU_OWNER(timer, mu_groups, review);
    mu_time now = mu_now();
    mu_pool_grant(&groups->pool, now);
    mu_reservations_review(groups, now);
    MU_LIST_EACH (at, &groups->groups)
        mu_hosted_group_review(MU_OWNER(at, mu_hosted_group, link), now);
    MU_LIST_EACH (at, &groups->pool.nodes)
        if (MU_OWNER(at, mu_node, link)->shunned_until > now)
            mu_groups_review_by(groups, MU_OWNER(at, mu_node, link)->shunned_until);
}

mu_status mu_room_wait_begin(mu_groups *groups, double seconds, mu_room_wait *out) {
    if (!(seconds >= 0))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the timeout must not be negative");
    mu_time now = mu_now();
    *out = (mu_room_wait){.since = now,
                          .deadline = now + (seconds > 0 ? mu_span_of(seconds) : USUAL_WAIT)};
    mu_groups_review_by(groups, 0);
    return MU_OK;
}

mu_status mu_room_wait_go_on(mu_groups *groups, const mu_claim *claim, mu_room_wait *wait,
                             char **news) {
    mu_time now = mu_now();
    mu_claim_shortfall shortfall = mu_claim_shortfall_of(&groups->pool, claim, now);
    if (!*shortfall.text)
        MU_SET_TEXT(shortfall.text, "the reservation's slots are in use, or out of reach");
    if (now >= wait->deadline)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "found no room within %g s: %s",
                        mu_seconds(wait->deadline - wait->since), shortfall.text);
    *news = mu_text_equal(shortfall.text, wait->told.text) ? NULL : wait->told.text;
    wait->told = shortfall;
    mu_groups_review_by(groups, wait->deadline);
    return MU_OK;
}

/* What the roster says of a worker, on its way to the bulk thread. */
typedef struct bulletin {
    mu_task task;
    mu_groups *groups;
    char id[MU_ID_SIZE];
    mu_pb_hello_request *hello; /* NULL unless it serves */
    bool closed;
} bulletin;

static void read_bulletin(mu_task *task) {
    MU_SCOPED(mu_free_drop) bulletin *news = MU_OWNER(task, bulletin, task);
    mu_groups *groups = news->groups;
    mu_status status = MU_OK;
    if (news->hello)
        status = mu_pool_admit(&groups->pool, news->id, news->hello, news->closed);
    else
        mu_pool_withdraw(&groups->pool, news->id);
    if (mu_failed(status))
        mu_log_write(&groups->log, MU_LOG_WARNING, "worker %s gets no groups: %s", news->id,
                     status.message);
    mu_pb_drop(&news->hello);
    mu_groups_review_by(groups, 0);
    groups->jobs->errands--;
}

static mu_status send_bulletin(mu_groups *groups, const mu_roster_entry *worker) {
    MU_SCOPED(mu_free_drop) bulletin *news = NULL;
    MU_TRY(MU_NEW(news));
    *news = (bulletin){.task.run = read_bulletin,
                       .groups = groups,
                       .closed = mu_presence_state(&worker->presence) != MU_PB_WORKER_STATE_ACTIVE};
    MU_SET_TEXT(news->id, worker->id);
    const mu_pb_hello_request *hello = worker->hello;
    if (worker->presence.serving)
        MU_TRY(
            MU_PB_CLONE(news->hello, &MU_PB(hello_request, .address = hello->address,
                                            .host_name = hello->host_name, .offer = hello->offer)));
    groups->jobs->errands++;
    mu_engine_post(groups->engine, &MU_TAKE(news)->task);
    return MU_OK;
}

static void on_worker(mu_roster_observer *observer, const mu_roster_entry *worker,
                      mu_effect effect) {
    (void)effect;
    mu_groups *groups = MU_OWNER(observer, mu_groups, observer);
    mu_status status = send_bulletin(groups, worker);
    if (mu_failed(status))
        mu_log_write(&groups->log, MU_LOG_ERROR, "groups have not heard of worker %s: %s",
                     worker->id, status.message);
}

void mu_groups_serve(mu_groups *groups, mu_jobs *jobs, mu_time heartbeat_timeout) {
    const mu_members *members = jobs->members;
    *groups = (mu_groups){.jobs = jobs,
                          .engine = jobs->host.driver.engine,
                          .issuer = members->issuer,
                          .log = members->log,
                          .heartbeat_timeout = heartbeat_timeout,
                          .observer.notify = on_worker,
                          .review.fire = review};
    mu_pool_init(&groups->pool);
    mu_list_init(&groups->groups);
    mu_list_init(&groups->reservations);
    mu_list_append(&members->roster->observers, &groups->observer.link);
    mu_reservations_serve(members->server, groups);
    mu_group_service_serve(members->server, groups);
}

void mu_groups_stop(mu_groups *groups) {
    if (!groups->jobs)
        return;
    mu_status reason = mu_host_check_serving(&groups->jobs->host);
    mu_list_remove(&groups->observer.link);
    MU_LIST_EACH (at, &groups->groups)
        mu_hosted_group_destroy(MU_OWNER(at, mu_hosted_group, link), reason);
    mu_reservations_end(groups, reason);
    mu_timer_cancel(&groups->review);
    mu_pool_clear(&groups->pool);
}
