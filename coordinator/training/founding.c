/* Making runs, bringing them back after a restart, and deleting them. For any thread but the bulk
 * one, since all of it waits for the disk. */
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "coordinator/training/run.h"
#include "trust/key.h"

enum {
    MAX_RUNS = 64
};

typedef struct founding {
    mu_run *run;
    mu_saved_run saved;
    mu_run_state state; /* from its record */
    mu_status failure;  /* to read its checkpoints */
} founding;

static mu_status dismiss(void *context) {
    mu_run *run = context;
    if (mu_list_is_linked(&run->link)) {
        run->listed = false;
        mu_run_dismiss(run, MU_ERROR(MU_NOT_FOUND, "run '%s' was deleted", run->settings.name));
    }
    return MU_OK;
}

static mu_status remove_when_idle(void *context) {
    mu_run *run = context;
    if (!mu_list_is_linked(&run->link))
        return MU_OK;
    MU_TRY(mu_run_deactivate(run));
    mu_training_state_clear(&run->state);
    mu_list_remove(&run->link);
    mu_runs_announce(run->runs);
    mu_run_close(run);
    return MU_OK;
}

/* Takes it out of the runs, if it is among them, and leaves its folder. */
static mu_status withdraw(mu_run *run) {
    MU_TRY(mu_runs_visit(run->runs, dismiss, run));
    return mu_runs_await(run->runs, remove_when_idle, run, MU_NEVER);
}

static mu_status demolish(mu_run *run) {
    MU_TRY(withdraw(run));
    return mu_path_exists(run->folder.text) ? mu_folder_remove(run->folder.text) : MU_OK;
}

static mu_status check_open(void *run) {
    return mu_run_check_open(run);
}

mu_status mu_run_delete(mu_run *run) {
    MU_SCOPED(mu_unlock) __attribute__((unused)) pthread_mutex_t *outer = mu_lock(&run->control);
    MU_LOCKED(&run->runs->founding);
    MU_TRY(mu_runs_visit(run->runs, check_open, run));
    MU_TRY(mu_run_record_erase(run));
    return demolish(run);
}

static mu_status claim_checkpoints(mu_run *run) {
    mu_status status = mu_folder_claim(run->checkpoints.text, &run->claim);
    if (status.code == MU_ALREADY_EXISTS)
        return MU_ERROR(MU_ALREADY_EXISTS, "another run keeps its checkpoints in %s",
                        run->checkpoints.text);
    return status;
}

/* Leaves the state empty if there is no checkpoint. */
static mu_status read_newest(founding *plan) {
    mu_run *run = plan->run;
    if (!mu_checkpoints_exist(run->checkpoints.text))
        return MU_OK;
    MU_TRY(mu_checkpoints_read_newest(run->checkpoints.text, run->log, &plan->saved,
                                      &run->keeper.skipped));
    return mu_saved_run_check_optimizer(&plan->saved, &run->settings);
}

static mu_status install(founding *plan, bool restarted) {
    if (plan->saved.layout.count == 0)
        return MU_OK;
    plan->run->keeper.last = plan->saved.path;
    return mu_run_install(plan->run, &plan->saved.layout, &plan->saved.state, restarted);
}

static mu_status check_room(void *context) {
    const mu_run *run = context;
    MU_TRY(mu_runs_check_serving(run->runs));
    size_t count = 0;
    MU_LIST_EACH (at, &run->runs->all) {
        if (mu_text_equal(MU_OWNER(at, mu_run, link)->settings.name, run->settings.name))
            return MU_ERROR(MU_ALREADY_EXISTS,
                            "there is a run '%s' already: go on with it, or delete it first",
                            run->settings.name);
        count++;
    }
    if (count >= MAX_RUNS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "there are %d runs already; delete one", MAX_RUNS);
    return MU_OK;
}

static mu_status activate_new(void *context) {
    founding *plan = context;
    MU_TRY(mu_runs_check_serving(plan->run->runs));
    MU_TRY(mu_run_activate(plan->run));
    MU_TRY(install(plan, false));
    return mu_within(mu_run_open_port(plan->run), "the port for Flower");
}

static mu_status publish(void *context) {
    mu_run *run = context;
    MU_TRY(mu_run_check_open(run));
    run->listed = true;
    mu_run_settle(run);
    return MU_OK;
}

/* Until it is listed, nothing else touches the run's state. */
static mu_status save_first(mu_run *run) {
    MU_SCOPED(mu_training_state_clear) mu_training_state snapshot = {0};
    MU_TRY(mu_training_state_share(&run->state, &snapshot));
    return mu_checkpoints_write(run->checkpoints.text, &run->layout, &run->settings, &snapshot,
                                &run->keeper.last);
}

static mu_status erect(founding *plan) {
    mu_run *run = plan->run;
    bool given = plan->saved.layout.count > 0;
    MU_TRY(mu_folder_create(run->folder.text));
    MU_TRY(claim_checkpoints(run));
    if (given && mu_checkpoints_exist(run->checkpoints.text))
        return MU_ERROR(
            MU_ALREADY_EXISTS,
            "%s holds checkpoints already: give no weights to go on from the newest, or "
            "choose another folder",
            run->checkpoints.text);
    MU_TRY(read_newest(plan));
    MU_TRY(mu_runs_visit(run->runs, activate_new, plan));
    if (given)
        MU_TRY(save_first(run));
    MU_TRY(mu_run_record_write(run, 0));
    return mu_runs_visit(run->runs, publish, run);
}

/* Reading the record would turn any other byte into '?'. */
static mu_status check_storable(const char *setting, const char *text) {
    if (text && !mu_text_is_printable(text))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "%s must be UTF-8 without control characters, and '%.200s' is not", setting,
                        text);
    return MU_OK;
}

static mu_status resolve_settings(const mu_run_settings *given, mu_path *folder,
                                  mu_run_settings *out) {
    MU_TRY(mu_settings_resolve(given, out));
    if (out->checkpoint_dir && *out->checkpoint_dir != '/') {
        MU_TRY(mu_path_resolve(".", folder));
        MU_TRY(mu_path_format(folder, "%s/%s", folder->text, out->checkpoint_dir));
        out->checkpoint_dir = folder->text;
    }
    for (size_t i = 0; i < out->buffer_count; i++)
        MU_TRY(check_storable("buffers", out->buffers[i]));
    return check_storable("checkpoint_dir", out->checkpoint_dir);
}

typedef mu_status (*model_reader)(const mu_run_settings *settings, const void *source, size_t count,
                                  mu_saved_run *out);

static mu_status check_weights(const mu_saved_run *saved) {
    for (size_t part = 0; part < saved->state.weights.count; part++)
        MU_TRY(mu_weights_check_part(&saved->layout, part, saved->state.weights.blobs[part]));
    return MU_OK;
}

static void founding_clear(founding *plan) {
    mu_saved_run_clear(&plan->saved);
    mu_run_drop(&plan->run);
}

static mu_status create(mu_runs *runs, const mu_run_settings *given, model_reader read_model,
                        const void *source, size_t count, mu_run **out) {
    mu_run_settings settings;
    mu_path folder;
    char id[MU_ID_SIZE];
    MU_SCOPED(founding_clear) founding plan = {0};
    MU_TRY(resolve_settings(given, &folder, &settings));
    MU_TRY(mu_id_generate('r', id));
    MU_TRY(mu_run_allocate(runs, id, &settings, &plan.run));
    MU_LOCKED(&runs->founding);
    MU_TRY(mu_runs_visit(runs, check_room, plan.run));
    MU_TRY(read_model(&settings, source, count, &plan.saved));
    MU_TRY(mu_within(check_weights(&plan.saved), "the weights"));
    mu_status status = erect(&plan);
    mu_status undone = mu_failed(status) ? demolish(plan.run) : MU_OK;
    if (mu_failed(undone))
        mu_log_write(plan.run->log, MU_LOG_WARNING, "%s", undone.message);
    MU_TRY(status);
    *out = MU_TAKE(plan.run);
    return MU_OK;
}

static mu_status read_tensors(const mu_run_settings *settings, const void *source, size_t count,
                              mu_saved_run *out) {
    const mu_tensor *tensors = source;
    if (count == 0)
        return MU_OK;
    MU_SCOPED(mu_layout_clear) mu_layout given = {0};
    MU_SCOPED(mu_free_drop) void **arrays = NULL;
    MU_TRY(mu_layout_of_tensors(tensors, count, &given));
    MU_TRY(MU_NEW_ARRAY(arrays, count));
    for (size_t i = 0; i < count; i++)
        arrays[i] = tensors[i].data;
    MU_TRY(mu_layout_copy_for(settings, &given, &out->layout));
    return mu_parts_pack(&out->layout, arrays, &out->state.weights);
}

mu_status mu_run_create(struct mu_coordinator *coordinator, const mu_run_settings *settings,
                        const mu_tensor *tensors, size_t count, mu_run **out) {
    return create(coordinator->runs, settings, read_tensors, tensors, count, out);
}

/* A file has no order that a user chose, and a wrong guess would mix up tensors of one shape. */
static mu_status check_positions(const mu_layout *layout) {
    for (size_t i = 0; i < layout->count; i++) {
        uint64_t position = 0;
        if (mu_failed(mu_parse_count(layout->slots[i].name, &position)) || position != i)
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "Flower knows tensors by position, so name them 0, 1, 2 and so on; "
                            "'%.120s' stands where %zu should",
                            layout->slots[i].name, i);
    }
    return MU_OK;
}

static mu_status read_file(const mu_run_settings *settings, const void *path, size_t count,
                           mu_saved_run *out) {
    (void)count;
    MU_TRY(mu_within(mu_saved_run_import(path, settings, out), "the weights"));
    out->path = (mu_path){0};
    return settings->flower ? mu_within(check_positions(&out->layout), "the weights") : MU_OK;
}

mu_status mu_run_create_from_file(struct mu_coordinator *coordinator,
                                  const mu_run_settings *settings, const char *path, mu_run **out) {
    return create(coordinator->runs, settings, read_file, path, 0, out);
}

/* One run that cannot come back must not keep the cluster down, so it is listed as failed. */
static mu_status activate_stored(void *context) {
    founding *plan = context;
    mu_run *run = plan->run;
    MU_TRY(mu_run_activate(run));
    if (run->started_with)
        mu_course_release(&run->course, run->started_with);
    mu_status failure = mu_failed(plan->failure) ? plan->failure : install(plan, true);
    if (mu_failed(failure))
        run->course.failure = mu_status_with_code(
            MU_FAILED_PRECONDITION,
            mu_within(failure, "run '%s' cannot be resumed", run->settings.name));
    run->course.paused = plan->state == MU_RUN_PAUSED;
    run->course.ending = plan->state == MU_RUN_FINISHED && !mu_failed(failure);
    mu_run_reopen_port(run);
    return publish(run);
}

static mu_status restore(mu_runs *runs, const char *id) {
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/%s", runs->folder.text, id));
    MU_SCOPED(mu_pb_drop) mu_pb_run_record *record = NULL;
    mu_run_settings settings;
    mu_status found = mu_run_record_read(folder.text, &record, &settings);
    /* It was being made or deleted. */
    if (found.code == MU_NOT_FOUND)
        return mu_folder_remove(folder.text);
    MU_TRY(found);
    MU_SCOPED(founding_clear) founding plan = {.state = (mu_run_state)record->state};
    MU_TRY(mu_run_allocate(runs, id, &settings, &plan.run));
    plan.run->started_with = record->started_with;
    plan.failure = claim_checkpoints(plan.run);
    if (!mu_failed(plan.failure))
        plan.failure = read_newest(&plan);
    mu_status status = mu_runs_visit(runs, activate_stored, &plan);
    if (mu_failed(status))
        MU_TRY(withdraw(plan.run));
    return mu_within(status, "run '%s'", settings.name);
}

/* What an operator has left beside them, such as a copy, is neither resumed nor removed. */
static bool is_run_id(const char *name) {
    return fnmatch("r-+([0-9a-f])", name, FNM_EXTMATCH) == 0;
}

mu_status mu_runs_restore(mu_runs *runs) {
    mu_runs_set_closed(runs, false);
    MU_SCOPED(DIR_drop) DIR *folder = opendir(runs->folder.text);
    if (!folder && errno != ENOENT)
        return MU_ERRNO(errno, "cannot read %s", runs->folder.text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        mu_status status = is_run_id(entry->d_name) ? restore(runs, entry->d_name) : MU_OK;
        if (mu_failed(status))
            mu_log_write(&runs->members->log, MU_LOG_ERROR, "a stored run is left out: %s",
                         status.message);
    }
    return MU_OK;
}
