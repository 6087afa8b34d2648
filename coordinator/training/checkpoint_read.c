#include "base/file.h"
#include "coordinator/training/checkpoint.h"
#include "coordinator/training/checkpoint_manifest.h"
#include "coordinator/training/checkpoint_shelf.h"
#include "coordinator/training/checkpoint_tensors.h"
#include "coordinator/training/optimizer.h"

#define MAX_MANIFEST_BYTES (32 * MU_MIB)

void mu_saved_run_clear(mu_saved_run *saved) {
    mu_training_state_clear(&saved->state);
    mu_layout_clear(&saved->layout);
    *saved = (mu_saved_run){0};
}

typedef mu_status file_reader(const char *path, mu_checkpoint_files *files, mu_saved_run *out);

static mu_status read_manifest(const char *path, mu_checkpoint_files *files, mu_saved_run *out) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_file_read_text(path, MAX_MANIFEST_BYTES, &text));
    return mu_checkpoint_manifest_parse(text, out, files);
}

static mu_status read_model(const char *path, mu_checkpoint_files *files, mu_saved_run *out) {
    MU_SCOPED(mu_file_plan_clear) mu_file_plan plan = {0};
    MU_TRY(mu_file_plan_weights(&out->layout, &out->state, &plan));
    return mu_file_plan_read(&plan, path, &files->model);
}

static mu_status read_optimizer(const char *path, mu_checkpoint_files *files, mu_saved_run *out) {
    MU_SCOPED(mu_file_plan_clear) mu_file_plan plan = {0};
    MU_TRY(mu_file_plan_moments(&out->layout, &out->state, files->moments, &plan));
    return mu_file_plan_read(&plan, path, &files->optimizer);
}

/* DATA_LOSS if the fault is the checkpoint's, and not this process's or this release's. */
static mu_status read_file(const char *name, file_reader *read, mu_checkpoint_files *files,
                           mu_saved_run *out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/%s", out->path.text, name));
    mu_status status = read(path.text, files, out);
    if (status.code == MU_NOT_FOUND)
        return MU_ERROR(MU_DATA_LOSS, "%s is missing", name);
    if (status.code == MU_INVALID_ARGUMENT)
        status.code = MU_DATA_LOSS;
    return mu_within(status, "%s", name);
}

static mu_status read_files(mu_saved_run *out) {
    mu_checkpoint_files files = {0};
    MU_TRY(read_file(MU_MANIFEST_FILE, read_manifest, &files, out));
    MU_TRY(read_file(MU_MODEL_FILE, read_model, &files, out));
    if (mu_checkpoint_has_moments(&files))
        MU_TRY(read_file(MU_OPTIMIZER_FILE, read_optimizer, &files, out));
    return MU_OK;
}

mu_status mu_saved_run_read(const char *path, mu_saved_run *out) {
    MU_TRY(mu_within(mu_path_resolve(path, &out->path), "cannot read the checkpoint"));
    if (!mu_path_is_folder(path))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "%s is a file, and a checkpoint is a folder such as step-00000100", path);
    return mu_within(read_files(out), "%s", path);
}

mu_status mu_saved_run_check_optimizer(const mu_saved_run *saved, const mu_run_settings *settings) {
    if (saved->state.moments[0].count > 0 && saved->optimizer != settings->optimizer)
        return MU_ERROR(
            MU_FAILED_PRECONDITION,
            "%s has the state of %s, and the run uses %s; to change the optimiser, make "
            "a run from its weights alone",
            saved->path.text, mu_optimizer_lookup(saved->optimizer)->name,
            mu_optimizer_lookup(settings->optimizer)->name);
    return MU_OK;
}

/* Goes back from the newest step until one is not corrupt, and leaves its index in `*at`. */
static mu_status read_back(const char *folder, const mu_steps *steps, const mu_log *log,
                           mu_saved_run *out, size_t *at, mu_status *first_damage) {
    for (*at = steps->count; (*at)-- > 0;) {
        mu_saved_run_clear(out);
        MU_TRY(mu_shelf_path(folder, steps->items[*at], MU_SHELF_WHOLE, &out->path));
        mu_status status = read_files(out);
        if (status.code != MU_DATA_LOSS)
            return mu_within(status, "%s", out->path.text);
        mu_log_write(log, MU_LOG_ERROR, "the checkpoint %s is corrupt: %s", out->path.text,
                     status.message);
        if (!mu_failed(*first_damage))
            *first_damage = mu_within(status, "%s is corrupt", mu_path_base(out->path.text));
    }
    return mu_within(*first_damage, "no checkpoint in %s is sound", folder);
}

mu_status mu_checkpoints_read_newest(const char *folder, const mu_log *log, mu_saved_run *out,
                                     mu_status *skipped) {
    *skipped = MU_OK;
    MU_SCOPED(mu_steps_clear) mu_steps steps = {0};
    MU_TRY(mu_shelf_restore(folder));
    MU_TRY(mu_shelf_list(folder, MU_SHELF_WHOLE, &steps));
    if (steps.count == 0)
        return MU_ERROR(MU_NOT_FOUND, "%s holds no checkpoint", folder);
    size_t sound = 0;
    mu_status damage = MU_OK;
    MU_TRY(read_back(folder, &steps, log, out, &sound, &damage));
    for (size_t i = sound + 1; i < steps.count; i++) {
        mu_status status = mu_shelf_set_aside(folder, steps.items[i], MU_SHELF_CORRUPT);
        if (mu_failed(status))
            mu_log_write(log, MU_LOG_WARNING, "%s", status.message);
    }
    *skipped = mu_within(damage, "went back to the checkpoint %s", mu_path_base(out->path.text));
    return MU_OK;
}

static bool may_hold(const char *folder, const char *suffix) {
    MU_SCOPED(mu_steps_clear) mu_steps steps = {0};
    return mu_failed(mu_shelf_list(folder, suffix, &steps)) || steps.count > 0;
}

bool mu_checkpoints_exist(const char *folder) {
    return may_hold(folder, MU_SHELF_WHOLE) || may_hold(folder, MU_SHELF_REPLACED);
}
