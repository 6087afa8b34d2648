#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "coordinator/training/checkpoint.h"
#include "coordinator/training/checkpoint_manifest.h"
#include "coordinator/training/checkpoint_shelf.h"
#include "coordinator/training/checkpoint_tensors.h"

typedef struct draft {
    mu_path path;
    const mu_layout *layout;
    const mu_run_settings *settings;
    mu_training_state *snapshot;
    mu_checkpoint_files files;
} draft;

typedef mu_status file_filler(draft *checkpoint, int fd);

static mu_status fill_model(draft *checkpoint, int fd) {
    MU_SCOPED(mu_file_plan_clear) mu_file_plan plan = {0};
    MU_TRY(mu_file_plan_weights(checkpoint->layout, checkpoint->snapshot, &plan));
    return mu_file_plan_write(&plan, fd, &checkpoint->files.model);
}

static mu_status fill_optimizer(draft *checkpoint, int fd) {
    MU_SCOPED(mu_file_plan_clear) mu_file_plan plan = {0};
    MU_TRY(mu_file_plan_moments(checkpoint->layout, checkpoint->snapshot, checkpoint->files.moments,
                                &plan));
    return mu_file_plan_write(&plan, fd, &checkpoint->files.optimizer);
}

static mu_status fill_manifest(draft *checkpoint, int fd) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_checkpoint_manifest_format(checkpoint->layout, checkpoint->settings,
                                         checkpoint->snapshot, &checkpoint->files, &text));
    return mu_file_write_at(fd, 0, strlen(text), text);
}

static mu_status write_file(draft *checkpoint, const char *name, file_filler *fill) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/%s", checkpoint->path.text, name));
    MU_SCOPED(mu_fd_drop) int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot write %s", path.text);
    MU_TRY(mu_within(fill(checkpoint, fd), "%s", path.text));
    return fsync(fd) == 0 ? MU_OK : MU_ERRNO(errno, "cannot flush %s", path.text);
}

static mu_status write_and_publish(const char *folder, draft *checkpoint) {
    uint64_t step = checkpoint->snapshot->step;
    MU_TRY(mu_shelf_path(folder, step, MU_SHELF_PARTIAL, &checkpoint->path));
    if (mkdir(checkpoint->path.text, 0777) != 0)
        return MU_ERRNO(errno, "cannot make the folder %s", checkpoint->path.text);
    MU_TRY(write_file(checkpoint, MU_MODEL_FILE, fill_model));
    if (mu_checkpoint_has_moments(&checkpoint->files))
        MU_TRY(write_file(checkpoint, MU_OPTIMIZER_FILE, fill_optimizer));
    MU_TRY(write_file(checkpoint, MU_MANIFEST_FILE, fill_manifest));
    MU_TRY(mu_folder_sync(checkpoint->path.text));
    return mu_shelf_publish(folder, step);
}

mu_status mu_checkpoints_write(const char *folder, const mu_layout *layout,
                               const mu_run_settings *settings, mu_training_state *snapshot,
                               mu_path *out) {
    MU_TRY(mu_folder_create(folder));
    MU_TRY(mu_shelf_restore(folder));
    mu_shelf_sweep(folder);
    draft checkpoint = {.layout = layout,
                        .settings = settings,
                        .snapshot = snapshot,
                        .files = mu_checkpoint_files_for(settings->optimizer, snapshot)};
    mu_status status = write_and_publish(folder, &checkpoint);
    mu_shelf_sweep(folder);
    MU_TRY(status);
    MU_TRY(mu_shelf_path(folder, snapshot->step, MU_SHELF_WHOLE, out));
    return mu_within(mu_shelf_prune(folder, snapshot->step, settings->keep_checkpoints),
                     "it is written, but others are left that should have gone");
}
