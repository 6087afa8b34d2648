#include "daemons/fixtures.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/connection.h"
#include "daemons/cluster.h"
#include "muster/training.h"
#include "support/tiny_gguf.h"
#include "tensor/checksum.h"

/* Tokens, members, revocations and files pile up until then. */
enum {
    INPUTS_PER_CLUSTER = 256
};

typedef enum fixture {
    MODEL,
    JOB,
    RUN,
    FLOWER_RUN,
    FIXTURES
} fixture;

static struct {
    size_t inputs;
    mu_pb_status_reply *status;
    uint64_t pristine[FIXTURES]; /* the hash of each one's part of the status */
} stage;

/* Makes an admin's call, and drops its reply. */
static mu_status order(place where, const mu_method *method, const void *request) {
    MU_SCOPED(mu_pb_drop) void *reply = NULL;
    return mu_call_wait(channel_to(where, ADMIN, NULL), method, request, mu_now() + PATIENCE,
                        &reply);
}

static mu_status make_model(void) {
    mu_connection admin = {.engine = cluster_engine(),
                           .channel = channel_to(AT_COORDINATOR, ADMIN, NULL),
                           .timeout = PATIENCE};
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    return mu_connection_load_model(&admin, "a.gguf", &(mu_model_options){0}, false, &model);
}

static mu_status make_job(void) {
    mu_pb_job_settings settings =
        MU_PB(job_settings, .name = "a", .world_size = 2, .spread = true, .xgboost = ":0");
    return order(AT_COORDINATOR, &mu_rpc_coordinator_create_job,
                 &MU_PB(create_job_request, .settings = &settings));
}

static mu_status make_run(void) {
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_ADAMW);
    settings.name = "a";
    settings.evaluate_every = 1;
    mu_tensor weights = {"a", MU_F32, 1, (uint64_t[]){RUN_VALUES}, (float[RUN_VALUES]){1}, false};
    mu_run *run = NULL;
    MU_TRY(mu_run_create(cluster_coordinator(), &settings, &weights, 1, &run));
    mu_run_close(run);
    return MU_OK;
}

static mu_status make_flower_run(void) {
    mu_pb_run_settings settings = MU_PB(run_settings, .name = "b", .flower = ":0");
    return order(AT_COORDINATOR, &mu_rpc_coordinator_create_run,
                 &MU_PB(create_run_request, .settings = &settings));
}

static uint64_t hash_of(const ProtobufCMessage *message) {
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    MUST(mu_control_pack(message, &packed));
    return mu_hash_of(packed->data, packed->size, 0);
}

static mu_status read_status(void) {
    mu_pb_drop(&stage.status);
    MU_TRY(mu_rpc_coordinator_status_wait(channel_to(AT_COORDINATOR, ADMIN, NULL),
                                          &MU_PB(status_request), mu_now() + PATIENCE,
                                          &stage.status));
    const mu_pb_status_reply *status = stage.status;
    if (status->n_workers != 1 || status->workers[0]->state != MU_PB_WORKER_STATE_ACTIVE ||
        status->workers[0]->pid != (uint32_t)getpid())
        return MU_ERROR(MU_FAILED_PRECONDITION, "the worker is not as it was");
    return MU_OK;
}

/* An order straight to the worker does not show in the status. */
static mu_status sweep_worker(bool *model_is_whole) {
    MU_SCOPED(mu_pb_drop) mu_pb_worker_hello_reply *hello = NULL;
    MU_TRY(mu_rpc_worker_hello_wait(channel_to(AT_WORKER, ADMIN, NULL),
                                    &MU_PB(worker_hello_request), mu_now() + PATIENCE, &hello));
    for (size_t i = 0; i < hello->n_models; i++) {
        const mu_pb_held_model *held = hello->models[i];
        if (!held->managed)
            MU_TRY(order(AT_WORKER, &mu_rpc_worker_unload,
                         &MU_PB(unload_request, .model = held->name)));
        else if (mu_text_equal(held->name, "a"))
            *model_is_whole = held->expert_count == TINY_EXPERTS;
    }
    return MU_OK;
}

/* Whether it is a fixture that has not changed, which is then noted. */
static bool keep(const ProtobufCMessage *description, bool kept[static FIXTURES]) {
    uint64_t hash = hash_of(description);
    for (fixture which = MODEL; which < FIXTURES; which++)
        if (hash == stage.pristine[which])
            return kept[which] = true;
    return false;
}

static mu_status sweep(bool kept[static FIXTURES]) {
    const mu_pb_status_reply *status = stage.status;
    bool model_is_whole = false;
    MU_TRY(sweep_worker(&model_is_whole));
    for (size_t i = 0; i < status->n_models; i++)
        if (!model_is_whole || !keep(&status->models[i]->base, kept))
            MU_TRY(order(AT_COORDINATOR, &mu_rpc_coordinator_unload_model,
                         &MU_PB(unload_model_request, .name = status->models[i]->name)));
    for (size_t i = 0; i < status->n_jobs; i++)
        if (!keep(&status->jobs[i]->base, kept))
            MU_TRY(order(AT_COORDINATOR, &mu_rpc_coordinator_delete_job,
                         &MU_PB(delete_job_request, .name = status->jobs[i]->settings->name)));
    for (size_t i = 0; i < status->n_runs; i++)
        if (!keep(&status->runs[i]->base, kept))
            MU_TRY(order(AT_COORDINATOR, &mu_rpc_coordinator_delete_run,
                         &MU_PB(delete_run_request, .name = status->runs[i]->settings->name)));
    return MU_OK;
}

static mu_status note_pristine(void) {
    MU_TRY(read_status());
    const mu_pb_status_reply *status = stage.status;
    if (status->n_models != 1 || status->n_jobs != 1 || status->n_runs != 2)
        return MU_ERROR(MU_FAILED_PRECONDITION, "a late request has made or deleted something");
    stage.pristine[MODEL] = hash_of(&status->models[0]->base);
    stage.pristine[JOB] = hash_of(&status->jobs[0]->base);
    for (size_t i = 0; i < status->n_runs; i++)
        stage.pristine[*status->runs[i]->settings->flower ? FLOWER_RUN : RUN] =
            hash_of(&status->runs[i]->base);
    return MU_OK;
}

/* For one that was only paused or drained, this is far quicker than a new cluster. */
static mu_status resume_worker(void) {
    return order(AT_COORDINATOR, &mu_rpc_coordinator_pause_worker,
                 &MU_PB(pause_worker_request, .id = (char *)credentials_of(WORKER)->identity.id,
                        .resume = true));
}

static mu_status mend(void) {
    static mu_status (*const makers[FIXTURES])(void) = {make_model, make_job, make_run,
                                                        make_flower_run};
    bool kept[FIXTURES] = {false};
    if (mu_failed(read_status())) {
        MU_TRY(resume_worker());
        MU_TRY(read_status());
    }
    bool changed = stage.status->n_models + stage.status->n_jobs + stage.status->n_runs != FIXTURES;
    MU_TRY(sweep(kept));
    remove_stray_folders();
    for (fixture which = MODEL; which < FIXTURES; which++) {
        changed |= !kept[which];
        if (!kept[which])
            MU_TRY(makers[which]());
    }
    return changed ? note_pristine() : MU_OK;
}

const mu_pb_status_reply *restore_fixtures(void) {
    if (stage.inputs++ % INPUTS_PER_CLUSTER > 0) {
        mu_status mended = mend();
        check_outcome(mended);
        /* No input may leave the daemons deaf. */
        CHECK(mended.code != MU_DEADLINE_EXCEEDED);
        if (!mu_failed(mended))
            return stage.status;
    }
    if (stage.inputs == 1)
        CHECK(atexit(stop_cluster) == 0);
    else
        stop_cluster();
    start_cluster();
    MUST(mend());
    return stage.status;
}
