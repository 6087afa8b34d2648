#include "coordinator/collectives/jobs.h"

#include "base/text.h"
#include "coordinator/collectives/errands.h"
#include "coordinator/compat/xgboost.h"
#include "trust/key.h"
#include "trust/ticket.h"

/* For the replies of a job that is deleted. */
#define FAREWELL (2 * MU_SECOND)

enum {
    MAX_JOBS = 1024
};

static mu_job_entry *entry_at(const mu_list *link) {
    return MU_OWNER(link, mu_job_entry, hosted.link);
}

static void remove_by(mu_job_entry *job, mu_status reason, mu_time deadline) {
    mu_timer_cancel(&job->expiry);
    mu_hosted_job_close(&job->hosted, reason);
    if (job->xgboost)
        mu_server_close(job->xgboost, deadline);
    mu_server_drop(&job->xgboost);
    mu_pb_drop(&job->settings);
    free(job);
}

void mu_job_entry_remove(mu_job_entry *job, mu_status reason) {
    remove_by(job, reason, mu_now() + FAREWELL);
}

static void discard(mu_job_entry *job) {
    remove_by(job, MU_ERROR(MU_ABORTED, "the job could not be made"), 0);
}

MU_DEFINE_DROP(mu_job_entry, discard);

void mu_job_entry_erased(mu_job_entry *job, mu_status outcome) {
    if (job && mu_failed(outcome))
        job->deleting = false;
    else if (job)
        mu_job_entry_remove(job, MU_ERROR(MU_ABORTED, "job '%s' was deleted", job->settings->name));
}

static void on_expired(const mu_errand_report *report) {
    mu_job_entry_erased(report->job, report->outcome);
}

static void expire(mu_timer *timer) {
    mu_job_entry *job = MU_OWNER(timer, mu_job_entry, expiry);
    if (job->jobs->host.stopping || mu_job_deadline(job->hosted.rules) != MU_NEVER ||
        mu_failed(mu_errand_start(job, MU_ERRAND_ERASE, NULL, on_expired)))
        return;
    job->deleting = true;
    mu_log_write(&job->jobs->host.log, MU_LOG_INFO, "job '%s' has expired", job->settings->name);
}

static void on_idle(mu_hosted_job *hosted) {
    mu_job_entry *job = entry_at(&hosted->link);
    if (job->settings->expiry_seconds)
        mu_timer_set(hosted->host->driver.engine, &job->expiry,
                     mu_now() + job->settings->expiry_seconds * MU_SECOND);
}

static mu_status vouch(mu_hosted_job *hosted, const mu_identity *holder, uint32_t rank,
                       uint64_t session, mu_blob **ticket) {
    const mu_job_entry *job = entry_at(&hosted->link);
    return mu_ticket_sign(job->jobs->members->issuer->signer,
                          &MU_PB(ticket_claims, .session = session, .settings = job->settings,
                                 .rank = rank, .holder = (char *)holder->id),
                          ticket);
}

static mu_status create_entry(mu_jobs *jobs, const char *id, const mu_pb_job_settings *settings,
                              mu_job_entry **out) {
    MU_SCOPED(mu_job_entry_drop) mu_job_entry *job = NULL;
    MU_TRY(MU_NEW(job));
    job->jobs = jobs;
    MU_TRY(MU_PB_CLONE(job->settings, settings));
    if (job->settings->timeout_seconds == 0)
        job->settings->timeout_seconds = MU_DEFAULT_JOB_TIMEOUT;
    MU_TRY(mu_hosted_job_open(&jobs->host, id, job->settings, &job->hosted));
    job->hosted.vouch = vouch;
    job->hosted.idle = on_idle;
    job->expiry.fire = expire;
    on_idle(&job->hosted);
    *out = MU_TAKE(job);
    return MU_OK;
}

/* Keeps the port in the settings, as they may have said 0. */
static mu_status open_port(mu_job_entry *job) {
    if (!*job->settings->xgboost)
        return MU_OK;
    mu_address address;
    MU_TRY(mu_address_parse(job->settings->xgboost, MU_XGBOOST_PORT, &address));
    MU_TRY(mu_xgboost_serve(job, &address, &job->xgboost));
    address.port = mu_server_port(job->xgboost);
    mu_address_text text = mu_address_format(&address);
    mu_pb_job_settings settings = *job->settings;
    settings.xgboost = text.text;
    mu_pb_job_settings *settled = NULL;
    MU_TRY(MU_PB_CLONE(settled, &settings));
    mu_pb_drop(&job->settings);
    job->settings = settled;
    mu_log_write(&job->jobs->host.log, settings.plaintext ? MU_LOG_WARNING : MU_LOG_INFO,
                 "job '%s' serves XGBoost at %s, %s", settled->name, text.text,
                 settings.plaintext ? "in plaintext and to anyone" : "with mutual TLS");
    return MU_OK;
}

mu_status mu_jobs_restore(mu_jobs *jobs, const mu_members *members) {
    jobs->members = members;
    for (size_t i = 0; i < mu_store_count(members->store, MU_TABLE_JOBS); i++) {
        const mu_pb_job_record *record = mu_store_at(members->store, MU_TABLE_JOBS, i);
        if (!record->settings)
            return MU_ERROR(MU_DATA_LOSS, "the stored job %s has no settings", record->id);
        mu_job_entry *job = NULL;
        MU_TRY(create_entry(jobs, record->id, record->settings, &job));
        for (size_t rank = 0; rank < MU_MIN(record->n_owners, job->settings->world_size); rank++)
            MU_SET_TEXT(job->hosted.holders[rank], record->owners[rank]);
        /* One port that is taken must not keep the whole cluster down. */
        job->problem = open_port(job);
        if (mu_failed(job->problem))
            mu_log_write(&members->log, MU_LOG_ERROR, "job '%s' does not serve XGBoost: %s",
                         job->settings->name, job->problem.message);
    }
    return MU_OK;
}

void mu_jobs_stop(mu_jobs *jobs, mu_time deadline) {
    mu_host_stop(&jobs->host);
    if (!jobs->members)
        return;
    while (jobs->errands > 0)
        mu_engine_step_both(jobs->members->engine, jobs->host.driver.engine);
    while (!mu_list_is_empty(&jobs->host.jobs))
        remove_by(entry_at(jobs->host.jobs.next), MU_OK, deadline);
}

static mu_status check_settings(const mu_jobs *jobs, const mu_pb_job_settings *settings) {
    MU_TRY(mu_name_check(settings->name));
    if (settings->timeout_seconds > MU_LONGEST_JOB_TIMEOUT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a job's timeout is at most 30 days");
    if (settings->plaintext && !*settings->xgboost)
        return MU_ERROR(MU_INVALID_ARGUMENT, "only a port for XGBoost can be plaintext");
    if (settings->expiry_seconds && *settings->xgboost)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a job with a port for XGBoost cannot expire");
    size_t count = 0;
    MU_LIST_EACH (at, &jobs->host.jobs) {
        if (mu_text_equal(entry_at(at)->settings->name, settings->name))
            return MU_ERROR(MU_ALREADY_EXISTS,
                            "there is a job '%s' already: use it again, or delete it first",
                            settings->name);
        count++;
    }
    if (count >= MAX_JOBS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "there are %d jobs already; delete one", MAX_JOBS);
    return MU_OK;
}

mu_status mu_jobs_add(mu_jobs *jobs, const mu_pb_job_settings *settings, mu_job_entry **out) {
    char id[MU_ID_SIZE];
    MU_SCOPED(mu_job_entry_drop) mu_job_entry *job = NULL;
    MU_TRY(check_settings(jobs, settings));
    MU_TRY(mu_id_generate('j', id));
    MU_TRY(create_entry(jobs, id, settings, &job));
    MU_TRY(mu_within(open_port(job), "the port for XGBoost"));
    *out = MU_TAKE(job);
    return MU_OK;
}

mu_status mu_jobs_find(const mu_jobs *jobs, const mu_identity *caller, const char *name,
                       mu_job_entry **out) {
    MU_TRY(mu_host_check_serving(&jobs->host));
    if (!*name && caller->scope.kind == MU_PB_SCOPE_KIND_JOB)
        name = caller->scope.name;
    MU_TRY(mu_identity_check_job(caller, name));
    MU_LIST_EACH (at, &jobs->host.jobs) {
        *out = entry_at(at);
        if (mu_text_equal((*out)->settings->name, name))
            return MU_OK;
    }
    return MU_ERROR(MU_NOT_FOUND, "there is no job '%.200s'; see 'muster job list'", name);
}

mu_job_entry *mu_jobs_with_id(const mu_jobs *jobs, const char *id) {
    mu_hosted_job *found = mu_host_find(&jobs->host, id);
    return found ? entry_at(&found->link) : NULL;
}

static void save_holders(mu_job_entry *job);

static void on_holders_saved(const mu_errand_report *report) {
    if (!report->job)
        return;
    if (mu_failed(report->outcome))
        mu_log_write(&report->job->jobs->host.log, MU_LOG_ERROR,
                     "a restart will forget who holds the ranks of job '%s': %s",
                     report->job->settings->name, report->outcome.message);
    report->job->saving = false;
    if (report->job->unsaved)
        save_holders(report->job);
}

/* One write at a time, however fast the claims come. */
static void save_holders(mu_job_entry *job) {
    job->unsaved =
        job->saving || mu_failed(mu_errand_start(job, MU_ERRAND_SAVE, NULL, on_holders_saved));
    job->saving |= !job->unsaved;
}

mu_status mu_job_entry_admit(mu_job_entry *job, const mu_identity *caller, int64_t rank) {
    MU_TRY(mu_identity_check_job(caller, job->settings->name));
    MU_TRY(mu_job_check_rank(job->hosted.rules, rank));
    MU_TRY(mu_identity_check_rank(caller, (uint32_t)rank));
    char *holder = job->hosted.holders[rank];
    /* On a plaintext port nobody has a role. An admin may act as any rank, but takes none away. */
    if (!caller->role || mu_text_equal(holder, caller->id) ||
        (*holder && caller->role == MU_PB_ROLE_ADMIN))
        return MU_OK;
    /* A credential that names the rank is the admin's word, and beats an earlier claim. */
    if (*holder && !caller->scope.has_rank && !mu_gate_is_revoked(job->jobs->members->gate, holder))
        return MU_ERROR(MU_PERMISSION_DENIED,
                        "rank %u of job '%s' belongs to the identity that claimed it first; a "
                        "token made with --rank overrides that",
                        (uint32_t)rank, job->settings->name);
    mu_text_copy(holder, MU_ID_SIZE, caller->id);
    save_holders(job);
    return MU_OK;
}

mu_status mu_job_entry_describe(const mu_job_entry *job, const mu_identity *caller,
                                mu_messages *out) {
    const mu_job_counts *counts = mu_job_counters(job->hosted.rules);
    uint32_t world_size = job->settings->world_size;
    mu_pb_job info =
        MU_PB(job, .settings = job->settings, .calls = counts->calls, .failures = counts->failures,
              .bytes_received = counts->bytes_received, .bytes_sent = counts->bytes_sent,
              .last_failure = (char *)counts->last_failure.message,
              .problem = (char *)job->problem.message);
    mu_job_wait wait;
    mu_pb_job_wait waiting;
    if (mu_job_longest_wait(job->hosted.rules, &wait)) {
        waiting = MU_PB(job_wait, .sequence = wait.sequence,
                        .method = (char *)mu_method_name(wait.method), .n_arrived = wait.arrived,
                        .arrived = wait.ranks, .n_awaited = world_size - wait.arrived,
                        .awaited = wait.ranks + wait.arrived,
                        .waited_ms = (uint64_t)((mu_now() - wait.since) / MU_MILLISECOND));
        info.waiting = &waiting;
    }
    char *owners[MU_MAX_WORLD_SIZE];
    info.owners = owners;
    for (; caller->role == MU_PB_ROLE_ADMIN && info.n_owners < world_size; info.n_owners++)
        owners[info.n_owners] = job->hosted.holders[info.n_owners];
    return mu_messages_add(out, &info.base);
}

mu_status mu_jobs_describe(const mu_jobs *jobs, const mu_identity *caller, mu_messages *out) {
    MU_LIST_EACH (at, &jobs->host.jobs)
        if (!mu_failed(mu_identity_check_job(caller, entry_at(at)->settings->name)))
            MU_TRY(mu_job_entry_describe(entry_at(at), caller, out));
    return MU_OK;
}
