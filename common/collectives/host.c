#include "collectives/host.h"

#include "base/machine.h"
#include "base/text.h"
#include "kernels/dispatch.h"
#include "trust/key.h"

enum {
    DEFAULT_MEMORY_SHARE = 4
};

typedef struct caller {
    mu_waiter waiter;
    mu_request *request;
    mu_hosted_job *job;
} caller;

mu_status mu_host_open(uint64_t memory, mu_log log, mu_host *out) {
    *out = (mu_host){.budget.limit = memory ? memory : mu_machine_memory() / DEFAULT_MEMORY_SHARE,
                     .log = log};
    mu_list_init(&out->jobs);
    MU_TRY(mu_kernels_choose_default(&out->kernels));
    return mu_engine_create(&out->driver.engine);
}

mu_status mu_host_start(mu_host *host) {
    return mu_driver_start(&host->driver, "muster-bulk");
}

static mu_status send_result(const caller *done) {
    const mu_waiter *waiter = &done->waiter;
    MU_TRY(waiter->status);
    MU_SCOPED(mu_blob_drop) mu_blob *ticket = NULL;
    if (waiter->reducers && done->job->vouch)
        MU_TRY(done->job->vouch(done->job, mu_request_identity(done->request), waiter->rank,
                                waiter->session_id, &ticket));
    mu_request_reply(done->request, &(mu_collective_reply){.at = waiter->at,
                                                           .session = waiter->session_id,
                                                           .data = waiter->result,
                                                           .sizes = waiter->sizes,
                                                           .reducers = waiter->reducers,
                                                           .ticket = ticket});
    return MU_OK;
}

static void send_answers(const mu_hosted_job *job) {
    for (mu_waiter *waiter; (waiter = mu_job_next_answer(job->rules));) {
        MU_SCOPED(mu_free_drop) caller *done = MU_OWNER(waiter, caller, waiter);
        mu_status status = send_result(done);
        if (mu_failed(status))
            mu_request_fail(done->request, status);
        mu_blob_release(waiter->result);
        mu_blob_release(waiter->sizes);
        mu_blob_release(waiter->reducers);
    }
}

mu_status mu_host_check_serving(const mu_host *host) {
    return host->stopping ? MU_SHUTTING_DOWN("server") : MU_OK;
}

void mu_host_stop(mu_host *host) {
    mu_driver_stop(&host->driver);
    host->stopping = true;
    if (!host->driver.engine)
        return;
    MU_LIST_EACH (at, &host->jobs) {
        const mu_hosted_job *job = MU_OWNER(at, mu_hosted_job, link);
        mu_job_abort(job->rules, mu_host_check_serving(host));
        send_answers(job);
    }
}

void mu_host_close(mu_host *host) {
    mu_engine_drop(&host->driver.engine);
}

mu_hosted_job *mu_host_find(const mu_host *host, const char *id) {
    MU_LIST_EACH (at, &host->jobs)
        if (mu_text_equal(MU_OWNER(at, mu_hosted_job, link)->id, id))
            return MU_OWNER(at, mu_hosted_job, link);
    return NULL;
}

/* After any event. The job may be gone afterwards. */
static void settle(mu_hosted_job *job) {
    send_answers(job);
    const mu_job_counts *counts = mu_job_counters(job->rules);
    if (job->logged_failures != counts->failures)
        mu_log_write(&job->host->log, MU_LOG_WARNING, "%s", counts->last_failure.message);
    job->logged_failures = counts->failures;
    mu_time deadline = mu_job_deadline(job->rules);
    mu_timer_cancel(&job->timer);
    if (deadline != MU_NEVER)
        mu_timer_set(job->host->driver.engine, &job->timer, deadline);
    else if (job->idle)
        job->idle(job);
}

static void on_deadline(mu_timer *timer) {
    mu_hosted_job *job = MU_OWNER(timer, mu_hosted_job, timer);
    mu_job_tick(job->rules, mu_now());
    settle(job);
}

mu_status mu_hosted_job_open(mu_host *host, const char *id, const mu_pb_job_settings *settings,
                             mu_hosted_job *out) {
    mu_job_options options = {
        .name = settings->name,
        .world_size = settings->world_size,
        .timeout = settings->timeout_seconds * MU_SECOND,
        .kernels = &host->kernels,
        .budget = &host->budget,
    };
    out->host = host;
    out->timer.fire = on_deadline;
    MU_SET_TEXT(out->id, id);
    MU_TRY(mu_random_number(&options.first_session));
    MU_TRY(mu_job_create(&options, &out->rules));
    MU_TRY(MU_NEW_ARRAY(out->holders, settings->world_size));
    mu_list_append(&host->jobs, &out->link);
    return MU_OK;
}

void mu_hosted_job_close(mu_hosted_job *job, mu_status reason) {
    mu_list_remove(&job->link);
    mu_timer_cancel(&job->timer);
    if (job->rules) {
        mu_job_abort(job->rules, reason);
        send_answers(job);
    }
    mu_job_drop(&job->rules);
    free(MU_TAKE(job->holders));
}

static void on_caller_gone(void *context, mu_request *request) {
    MU_SCOPED(mu_free_drop) caller *gone = context;
    mu_job_withdraw(&gone->waiter);
    mu_request_fail(request, MU_CALLER_HAS_LEFT);
    settle(gone->job);
}

static mu_status submit(mu_hosted_job *job, mu_request *request, const mu_piece *piece) {
    if (piece->method == MU_NO_METHOD) {
        mu_job_hear(job->rules, piece, mu_now());
        mu_request_dismiss(request);
        return MU_OK;
    }
    /* Nothing would tell the job when such a caller has gone. */
    if (mu_request_is_abandoned(request))
        return MU_CALLER_HAS_LEFT;
    caller *waiting = NULL;
    MU_TRY(MU_NEW(waiting));
    waiting->request = request;
    waiting->job = job;
    mu_request_watch(request, on_caller_gone, waiting);
    mu_job_contribute(job->rules, piece, &waiting->waiter, mu_now());
    /* What the job has not kept, and so has not charged for, must not stay. */
    mu_request_release_message(request);
    return MU_OK;
}

mu_status mu_hosted_job_submit(mu_hosted_job *job, mu_request *request, const mu_piece *piece) {
    mu_status status = submit(job, request, piece);
    settle(job);
    return status;
}
