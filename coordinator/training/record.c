/* The file that makes a folder a run's: its settings, and how an admin has steered it. */
#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "coordinator/training/run.h"

#define RECORD_FILE "run"

enum {
    RECORD_VERSION = 1
};

mu_status mu_run_record_write(const mu_run *run, mu_run_state state) {
    MU_SCOPED(mu_blob_drop) mu_blob *bytes = NULL;
    MU_TRY(mu_control_pack(&MU_PB(run_record, .version = RECORD_VERSION,
                                  .settings = run->wire_settings, .state = (mu_pb_run_state)state,
                                  .started_with = run->started_with)
                                .base,
                           &bytes));
    return mu_file_replace_bytes(run->folder.text, RECORD_FILE, bytes->data, bytes->size);
}

static mu_status read_record(int fd, uint64_t size, mu_pb_run_record **out,
                             mu_run_settings *settings) {
    MU_SCOPED(mu_blob_drop) mu_blob *bytes = NULL;
    MU_TRY(mu_blob_create((size_t)MU_MIN(size, MU_MAX_CONTROL_BYTES), &bytes));
    MU_TRY(mu_file_read_at(fd, 0, bytes->size, bytes->data));
    void *message = NULL;
    MU_TRY(mu_control_unpack(&mu_pb_run_record_descriptor, bytes->data, bytes->size, &message));
    MU_SCOPED(mu_pb_drop) mu_pb_run_record *record = message;
    if (record->version > RECORD_VERSION)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "it has version %u, from a later release; Muster " MU_VERSION
                        " reads up to %d",
                        record->version, RECORD_VERSION);
    if (!record->settings)
        return MU_ERROR(MU_DATA_LOSS, "it has no settings");
    mu_run_settings stored = mu_settings_from_message(record->settings);
    MU_TRY(mu_settings_resolve(&stored, settings));
    *out = MU_TAKE(record);
    return MU_OK;
}

mu_status mu_run_record_read(const char *folder, mu_pb_run_record **out,
                             mu_run_settings *settings) {
    mu_path path;
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    MU_TRY(mu_path_format(&path, "%s/" RECORD_FILE, folder));
    MU_TRY(mu_file_open(path.text, &fd, &size));
    return mu_within(read_record(fd, size, out, settings), "%s", path.text);
}

mu_status mu_run_record_erase(const mu_run *run) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/" RECORD_FILE, run->folder.text));
    if (unlink(path.text) != 0 && errno != ENOENT)
        return MU_ERRNO(errno, "cannot remove %s", path.text);
    return mu_folder_sync(run->folder.text);
}
