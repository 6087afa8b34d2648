#include "worker/experts/executor.h"

#include "base/text.h"
#include "rpc/runner.h"
#include "services.h"
#include "worker/experts/queue.h"

enum {
    MAX_QUEUED_CALLS = 4096
};
#define MAX_QUEUED_BYTES (2 * MU_GIB)

/* A turn that touches less memory than this takes about a millisecond at most. With no other caller
 * about it runs on the engine, since the way to the compute thread and back would add a tenth. */
#define HANDOVER_BYTES (32 * MU_MIB)

/* After a call this small the next may follow at once. After a larger one the caller has work of
 * its own to do, perhaps on these cores. */
#define TRIVIAL_BYTES (512 * MU_KIB)

/* The worker counts as crowded for this long after a sign of a second caller. */
#define CROWD_MEMORY MU_SECOND

/* Of a long job, in seconds: how long another call, or a cancellation, may have to wait. */
#define CROWDED_SLICE 0.005
#define LONE_SLICE 0.04

struct mu_executor {
    mu_engine *engine;
    mu_executor_options options;
    mu_runner *runner;
    mu_pb_counters counters;

    mu_queue queue;
    size_t jobs, bytes; /* waiting or running */
    mu_turn turn;       /* has no jobs unless it is running */
    mu_chore chore;
    mu_timer linger;

    const void *last_call;
    mu_time last_arrival, crowded_until;
};

static size_t bytes_of(const mu_exec_job *job) {
    return job->sizes.rows * job->sizes.row_bytes + mu_exec_output_bytes(&job->sizes);
}

static void count(mu_pb_counters *counters, const mu_exec_job *job) {
    counters->calls++;
    counters->bytes_received += mu_blob_size(job->query->rows.data);
    if (mu_failed(job->reply.status)) {
        counters->failed_calls++;
        return;
    }
    counters->rows += job->sizes.rows;
    counters->bytes_sent += mu_blob_size(job->reply.output.data);
}

static void answer(mu_executor *executor, mu_exec_job *job, mu_status outcome) {
    if (mu_failed(outcome)) {
        mu_exec_reply_clear(&job->reply);
        job->reply.status = mu_within(outcome, "worker %s", executor->options.worker_id);
    }
    job->reply.queue_ns = (uint64_t)(mu_now() - job->arrived) - job->reply.compute_ns;
    executor->jobs--;
    executor->bytes -= bytes_of(job);
    count(&executor->counters, job);
    mu_exec_answer(job->request, job->query, &job->reply);
    mu_exec_job_destroy(job);
}

static mu_status check_wanted(const mu_exec_job *job, mu_time now) {
    if (job->cancelled || mu_request_is_abandoned(job->request))
        return MU_ERROR(MU_CANCELLED, "the call was cancelled");
    if (now >= job->deadline)
        return MU_ERROR(MU_DEADLINE_EXCEEDED, "layer %u: the call's time ran out after %.3g s here",
                        job->query->layer, mu_seconds(now - job->arrived));
    return MU_OK;
}

static void weed(mu_executor *executor, mu_list *jobs, mu_time now) {
    MU_LIST_EACH (at, jobs) {
        mu_status status = check_wanted(MU_OWNER(at, mu_exec_job, link), now);
        if (mu_failed(status))
            answer(executor, MU_OWNER(at, mu_exec_job, link), status);
    }
}

static mu_status run_turn(mu_chore *chore) {
    mu_executor *executor = MU_OWNER(chore, mu_executor, chore);
    return mu_turn_run(&executor->turn, executor->options.compute);
}

static void end_turn(mu_executor *executor, mu_status outcome) {
    mu_turn *turn = &executor->turn;
    mu_queue_note(&executor->queue, turn, mu_now());
    if (!mu_failed(outcome))
        mu_speedometer_note(executor->options.speedometer, turn->jobs[0]->expert_bytes,
                            turn->experts, turn->pairs, turn->took);
    executor->counters.pairs += turn->pairs;
    executor->counters.compute_ns += (uint64_t)turn->took;
    executor->counters.batched_calls += turn->count > 1 ? turn->count : 0;
    for (size_t i = 0; i < turn->count; i++) {
        mu_exec_job *job = turn->jobs[i];
        job->reply.compute_ns += (uint64_t)turn->took;
        if (mu_failed(outcome) || job->done == job->sizes.pairs)
            answer(executor, job, outcome);
        else
            mu_queue_add(&executor->queue, job);
    }
    turn->count = 0;
}

static uint64_t bytes_touched(const mu_exec_job *job) {
    return job->sizes.pairs * job->expert_bytes + mu_exec_output_bytes(&job->sizes);
}

static bool runs_in_place(const mu_executor *executor, bool crowded) {
    const mu_exec_job *job = executor->turn.jobs[0];
    return executor->jobs == 1 && executor->turn.end == job->sizes.pairs &&
           bytes_touched(job) < (crowded ? TRIVIAL_BYTES : HANDOVER_BYTES);
}

static void begin_turn(mu_executor *executor) {
    if (executor->turn.count > 0)
        return;
    mu_time now = mu_now();
    bool crowded = now < executor->crowded_until;
    weed(executor, &executor->queue.short_jobs, now);
    weed(executor, &executor->queue.long_jobs, now);
    double speed = (double)mu_speedometer_read(executor->options.speedometer);
    mu_time next =
        mu_queue_next(&executor->queue, now,
                      (uint64_t)(speed * (crowded ? CROWDED_SLICE : LONE_SLICE)), &executor->turn);
    mu_timer_cancel(&executor->linger);
    if (executor->turn.count == 0) {
        if (next != MU_NEVER)
            mu_timer_set(executor->engine, &executor->linger, next);
    } else if (runs_in_place(executor, crowded)) {
        end_turn(executor, run_turn(&executor->chore));
    } else {
        mu_runner_submit(executor->runner, &executor->chore);
    }
}

static void on_turn_run(mu_chore *chore, mu_status outcome) {
    mu_executor *executor = MU_OWNER(chore, mu_executor, chore);
    end_turn(executor, outcome);
    begin_turn(executor);
}

static void on_lingered(mu_timer *timer) {
    begin_turn(MU_OWNER(timer, mu_executor, linger));
}

static bool cancel_if_meant(mu_exec_job *job, const mu_request *request, uint64_t id) {
    bool meant = job->query->id == id && mu_request_call(job->request) == mu_request_call(request);
    job->cancelled |= meant;
    return meant;
}

static void cancel(mu_executor *executor, mu_request *request, const mu_exec_request *query) {
    bool found = false;
    for (size_t i = 0; i < executor->turn.count; i++)
        found |= cancel_if_meant(executor->turn.jobs[i], request, query->id);
    MU_LIST_EACH (at, &executor->queue.short_jobs)
        found |= cancel_if_meant(MU_OWNER(at, mu_exec_job, link), request, query->id);
    MU_LIST_EACH (at, &executor->queue.long_jobs)
        found |= cancel_if_meant(MU_OWNER(at, mu_exec_job, link), request, query->id);
    if (found)
        mu_request_dismiss(request);
    else
        mu_exec_answer(request, query, &(mu_exec_reply){.status = MU_NO_SUCH_EXEC});
}

/* A unary call has no stream to be known by. */
static void notice_crowd(mu_executor *executor, const mu_exec_job *job) {
    bool streams = mu_request_method(job->request)->client_streams;
    const void *call = streams ? mu_request_call(job->request) : NULL;
    bool another =
        call != executor->last_call && job->arrived < executor->last_arrival + CROWD_MEMORY / 10;
    if (another || job->query->crowded || executor->jobs > 1)
        executor->crowded_until = job->arrived + CROWD_MEMORY;
    executor->last_call = call;
    executor->last_arrival = job->arrived;
}

static mu_status admit(mu_executor *executor, mu_exec_job *job) {
    mu_status status = mu_exec_job_prepare(job, executor->options.shelf);
    executor->jobs++;
    executor->bytes += bytes_of(job);
    MU_TRY(status);
    if (executor->jobs > MAX_QUEUED_CALLS || executor->bytes > MAX_QUEUED_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "its queue is full: it takes %d calls, or %s",
                        MAX_QUEUED_CALLS, mu_format_bytes(MAX_QUEUED_BYTES).text);
    mu_request_reserve(job->request, mu_exec_output_bytes(&job->sizes));
    notice_crowd(executor, job);
    mu_queue_add(&executor->queue, job);
    return MU_OK;
}

static mu_status serve_exec(void *context, mu_request *request, const mu_exec_request *query) {
    mu_executor *executor = context;
    if (query->cancel) {
        cancel(executor, request, query);
        return MU_OK;
    }
    mu_exec_job *job = NULL;
    MU_TRY(MU_NEW(job));
    *job = (mu_exec_job){.request = request,
                         .query = query,
                         .arrived = mu_now(),
                         .deadline = mu_exec_deadline(query, mu_request_deadline(request))};
    mu_status status = admit(executor, job);
    if (mu_failed(status)) {
        answer(executor, job, status);
        return MU_OK;
    }
    bool trivial = bytes_touched(job) < TRIVIAL_BYTES;
    begin_turn(executor);
    if (trivial)
        mu_engine_expect_soon(executor->engine);
    return MU_OK;
}

mu_status mu_executor_create(mu_engine *engine, mu_server *server,
                             const mu_executor_options *options, mu_executor **out) {
    MU_SCOPED(mu_executor_drop) mu_executor *executor = NULL;
    MU_TRY(MU_NEW(executor));
    *executor = (mu_executor){.engine = engine,
                              .options = *options,
                              .counters = MU_PB(counters),
                              .chore = {.work = run_turn, .done = on_turn_run},
                              .linger.fire = on_lingered};
    mu_queue_init(&executor->queue);
    MU_TRY(mu_runner_create(engine, "muster-compute", &executor->runner));
    mu_rpc_worker_exec_serve(server, serve_exec, executor);
    mu_rpc_worker_exec_stream_serve(server, serve_exec, executor);
    *out = MU_TAKE(executor);
    return MU_OK;
}

void mu_executor_destroy(mu_executor *executor) {
    /* Every call has been abandoned, so no turn follows the one that is running. */
    while (executor->jobs > 0)
        mu_engine_step(executor->engine, MU_NEVER);
    mu_timer_cancel(&executor->linger);
    mu_runner_drop(&executor->runner);
    free(executor);
}

mu_pb_counters mu_executor_counters(const mu_executor *executor) {
    return executor->counters;
}

uint32_t mu_executor_queued(const mu_executor *executor) {
    return (uint32_t)executor->jobs;
}
