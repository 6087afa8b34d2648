#include "coordinator/collectives/errands.h"
#include "coordinator/collectives/terms.h"
#include "services.h"

static mu_status outcome_of(const mu_errand_report *report) {
    MU_TRY(report->outcome);
    return report->job ? MU_OK : MU_ERROR(MU_NOT_FOUND, "the job has just been deleted");
}

static mu_status reply_created(const mu_errand_report *report) {
    MU_SCOPED(mu_messages_clear) mu_messages made = {0};
    MU_TRY(outcome_of(report));
    MU_TRY(mu_job_entry_describe(report->job, mu_request_identity(report->request), &made));
    mu_rpc_coordinator_create_job_reply(report->request, *(mu_pb_job **)made.items);
    return MU_OK;
}

static void on_stored(const mu_errand_report *report) {
    if (report->job && mu_failed(report->outcome))
        mu_job_entry_remove(report->job, report->outcome);
    mu_status status = reply_created(report);
    if (mu_failed(status))
        mu_request_fail(report->request, status);
}

typedef struct creation {
    mu_task task;
    mu_jobs *jobs;
    mu_request *request;
    const mu_pb_job_settings *settings;
} creation;

static mu_status add_and_store(const creation *wish) {
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_add(wish->jobs, wish->settings, &job));
    mu_log_write(&wish->jobs->host.log, MU_LOG_INFO, "%s is making job '%s', of %u ranks",
                 mu_request_identity(wish->request)->id, job->settings->name,
                 job->settings->world_size);
    mu_status status = mu_errand_start(job, MU_ERRAND_SAVE, wish->request, on_stored);
    if (mu_failed(status))
        mu_job_entry_remove(job, status);
    return status;
}

static void create_between_steps(mu_task *task) {
    MU_SCOPED(mu_free_drop) creation *wish = MU_OWNER(task, creation, task);
    mu_status status = add_and_store(wish);
    if (mu_failed(status))
        mu_request_fail(wish->request, status);
}

static mu_status create_job(void *context, mu_request *request,
                            const mu_pb_create_job_request *message) {
    mu_jobs *jobs = context;
    MU_TRY(mu_host_check_serving(&jobs->host));
    if (!message->settings)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a job needs settings, with a name and a world size");
    creation *wish = NULL;
    MU_TRY(MU_NEW(wish));
    *wish = (creation){{.run = create_between_steps}, jobs, request, message->settings};
    mu_engine_defer(jobs->host.driver.engine, &wish->task);
    return MU_OK;
}

static void on_erased(const mu_errand_report *report) {
    mu_job_entry_erased(report->job, report->outcome);
    if (mu_failed(report->outcome))
        mu_request_fail(report->request, report->outcome);
    else
        mu_rpc_coordinator_delete_job_reply(report->request, &MU_PB(delete_job_reply));
}

static mu_status delete_job(void *context, mu_request *request,
                            const mu_pb_delete_job_request *message) {
    const mu_jobs *jobs = context;
    const mu_identity *caller = mu_request_identity(request);
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_find(jobs, caller, message->name, &job));
    MU_TRY(mu_errand_start(job, MU_ERRAND_ERASE, request, on_erased));
    job->deleting = true;
    mu_log_write(&jobs->host.log, MU_LOG_INFO, "%s is deleting job '%s'", caller->id,
                 message->name);
    return MU_OK;
}

static mu_status list_jobs(void *jobs, mu_request *request,
                           const mu_pb_list_jobs_request *message) {
    (void)message;
    MU_SCOPED(mu_messages_clear) mu_messages found = {0};
    MU_TRY(mu_jobs_describe(jobs, mu_request_identity(request), &found));
    mu_rpc_coordinator_list_jobs_reply(
        request, &MU_PB(list_jobs_reply, .n_jobs = found.count, .jobs = found.items));
    return MU_OK;
}

static mu_status reply_terms(const mu_errand_report *report) {
    MU_TRY(outcome_of(report));
    const mu_job_entry *job = report->job;
    mu_pb_job_terms terms = mu_job_terms(job->settings, job->jobs->host.budget.limit);
    mu_rpc_coordinator_join_job_reply(report->request, &terms);
    return MU_OK;
}

static void on_ready_to_join(const mu_errand_report *report) {
    mu_status status = reply_terms(report);
    if (mu_failed(status))
        mu_request_fail(report->request, status);
}

static mu_status join_job(void *jobs, mu_request *request, const mu_pb_join_job_request *wish) {
    const mu_identity *caller = mu_request_identity(request);
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_find(jobs, caller, wish->job, &job));
    MU_TRY(mu_job_entry_admit(job, caller, wish->rank));
    /* The reply waits until the claim is on the disk. */
    return mu_errand_start(job, job->unsaved ? MU_ERRAND_SAVE : MU_ERRAND_WAIT, request,
                           on_ready_to_join);
}

void mu_jobs_serve(mu_server *server, mu_jobs *jobs) {
    mu_rpc_coordinator_create_job_serve(server, create_job, jobs);
    mu_rpc_coordinator_delete_job_serve(server, delete_job, jobs);
    mu_rpc_coordinator_list_jobs_serve(server, list_jobs, jobs);
    mu_rpc_coordinator_join_job_serve(server, join_job, jobs);
}
