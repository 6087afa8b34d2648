#include "coordinator/collectives/errands.h"

#include "base/text.h"

/* A rank opens a connection to each. */
enum {
    MAX_REDUCERS = 64
};

typedef struct errand {
    mu_task task;
    mu_jobs *jobs;
    mu_errand_kind kind;
    bool spread;
    char id[MU_ID_SIZE], name[MU_NAME_SIZE];
    mu_pb_job_record *record;
    mu_blob *reducers;
    mu_errand_report report;
    void (*done)(const mu_errand_report *report);
} errand;

static void destroy_errand(errand *trip) {
    mu_pb_drop(&trip->record);
    mu_blob_release(trip->reducers);
    free(trip);
}

MU_DEFINE_DROP(errand, destroy_errand);

static void report_errand(mu_task *task) {
    MU_SCOPED(errand_drop) errand *trip = MU_OWNER(task, errand, task);
    trip->report.job = mu_jobs_with_id(trip->jobs, trip->id);
    if (trip->report.job && trip->reducers)
        mu_job_set_reducers(trip->report.job->hosted.rules, trip->reducers);
    trip->done(&trip->report);
    trip->jobs->errands--;
}

static void defer_report(mu_task *task) {
    task->run = report_errand;
    mu_engine_defer(MU_OWNER(task, errand, task)->jobs->host.driver.engine, task);
}

static mu_status list_reducers(const mu_roster *roster, mu_blob **out) {
    MU_SCOPED(mu_messages_clear) mu_messages active = {0};
    MU_LIST_EACH (at, &roster->entries) {
        mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        mu_pb_reducer reducer =
            MU_PB(reducer, .worker_id = worker->id, .address = worker->hello->address);
        if (mu_presence_state(&worker->presence) == MU_PB_WORKER_STATE_ACTIVE &&
            active.count < MAX_REDUCERS)
            MU_TRY(mu_messages_add(&active, &reducer.base));
    }
    mu_pb_reducers list = MU_PB(reducers, .n_workers = active.count, .workers = active.items);
    return mu_control_pack(&list.base, out);
}

static void go_back(void *context, mu_status outcome) {
    errand *trip = context;
    if (!mu_failed(outcome) && trip->spread)
        outcome = list_reducers(trip->jobs->members->roster, &trip->reducers);
    trip->report.outcome = outcome;
    trip->task.run = defer_report;
    mu_engine_post(trip->jobs->host.driver.engine, &trip->task);
}

static void visit_store(mu_task *task) {
    errand *trip = MU_OWNER(task, errand, task);
    size_t changes = trip->record || trip->kind == MU_ERRAND_ERASE;
    mu_status status = mu_store_write(trip->jobs->members->store,
                                      &(mu_change){MU_TABLE_JOBS, trip->name, trip->record},
                                      changes, go_back, trip, NULL);
    if (mu_failed(status))
        go_back(trip, status);
}

static mu_status record_of(mu_job_entry *job, mu_pb_job_record **out) {
    char *owners[MU_MAX_WORLD_SIZE];
    for (uint32_t rank = 0; rank < job->settings->world_size; rank++)
        owners[rank] = job->hosted.holders[rank];
    return MU_PB_CLONE(*out, &MU_PB(job_record, .id = job->hosted.id, .settings = job->settings,
                                    .n_owners = job->settings->world_size, .owners = owners));
}

mu_status mu_errand_start(mu_job_entry *job, mu_errand_kind kind, mu_request *request,
                          void (*done)(const mu_errand_report *report)) {
    MU_SCOPED(errand_drop) errand *trip = NULL;
    MU_TRY(MU_NEW(trip));
    *trip = (errand){.task.run = visit_store,
                     .jobs = job->jobs,
                     .kind = kind,
                     .spread = job->settings->spread,
                     .report.request = request,
                     .done = done};
    MU_SET_TEXT(trip->id, job->hosted.id);
    MU_SET_TEXT(trip->name, job->settings->name);
    if (kind == MU_ERRAND_SAVE && !job->deleting && !job->transient)
        MU_TRY(record_of(job, &trip->record));
    job->jobs->errands++;
    mu_engine_post(job->jobs->members->engine, &MU_TAKE(trip)->task);
    return MU_OK;
}
