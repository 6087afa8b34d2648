/* `muster backup`: a copy of the state folder of a coordinator that may be running.
 *
 * It reads the folder and makes no call, since a backup has the CA's key, which no admin gets. */
#include <errno.h>
#include <fts.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "client/cli/backup/archive.h"
#include "client/cli/backup/place.h"
#include "client/cli/command.h"
#include "client/state.h"

#define PROGRAM "muster backup"

enum {
    LISTING_TRIES = 20,
    BUSY_TIMEOUT_MS = 5000,
};

MU_DEFINE_DROP(FTS, fts_close);
MU_DEFINE_DROP(sqlite3, sqlite3_close);

/* The coordinator replaces files and changes none, so one that is open stays as it is. */
typedef struct snapshot {
    mu_strings names;
    struct {
        int fd;
        uint64_t size;
    } * files;
    size_t capacity;
} snapshot;

static void snapshot_clear(snapshot *self) {
    for (size_t i = 0; i < self->names.count; i++)
        close(self->files[i].fd);
    mu_strings_clear(&self->names);
    free(self->files);
    *self = (snapshot){0};
}

/* What is half written or a start would throw away, and the database, which is read another way. */
static bool is_left_out(const FTSENT *entry) {
    const char *name = entry->fts_name;
    return *name == '.' || mu_text_ends_with(name, ".partial") ||
           (entry->fts_level == 1 &&
            (mu_text_starts_with(name, MU_STATE_DATABASE) ||
             mu_text_equal(name, MU_STATE_UPLOADS) || mu_text_equal(name, "lost+found")));
}

static mu_status hold_file(snapshot *self, const char *path, const char *name) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    size_t at = self->names.count;
    MU_TRY(MU_RESERVE(self->files, self->capacity, at + 1));
    MU_TRY(mu_file_open(path, &fd, &self->files[at].size));
    MU_TRY(mu_strings_add(&self->names, name));
    self->files[at].fd = mu_fd_take(&fd);
    return MU_OK;
}

/* A checkpoint loses its name before its files, so one that still has it was listed whole. */
static mu_status check_still_there(const FTSENT *folder) {
    struct stat now;
    if (stat(folder->fts_path, &now) != 0 || now.st_ino != folder->fts_statp->st_ino)
        return MU_ERROR(MU_NOT_FOUND, "%s was replaced as it was being read", folder->fts_path);
    return MU_OK;
}

/* NOT_FOUND if something went as it was being listed, as old checkpoints do. */
static mu_status hold_files(const mu_path *folder, snapshot *out) {
    MU_SCOPED(FTS_drop)
    FTS *tree = fts_open((char *[]){(char *)folder->text, NULL}, FTS_LOGICAL, NULL);
    MU_TRY(mu_allocated(tree));
    for (FTSENT *entry; (entry = fts_read(tree));) {
        if (entry->fts_level > 0 && is_left_out(entry))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F)
            MU_TRY(hold_file(out, entry->fts_path, entry->fts_path + strlen(folder->text) + 1));
        else if (entry->fts_info == FTS_DP)
            MU_TRY(check_still_there(entry));
        else if (entry->fts_info == FTS_NS || entry->fts_info == FTS_DNR ||
                 entry->fts_info == FTS_ERR)
            return MU_ERRNO(entry->fts_errno, "cannot read %s", entry->fts_path);
    }
    /* The end of the tree clears errno. */
    return errno ? MU_ERRNO(errno, "cannot list %s", folder->text) : MU_OK;
}

static mu_status add_files(const mu_path *folder, mu_archive *archive) {
    MU_SCOPED(snapshot_clear) snapshot held = {0};
    mu_status status = hold_files(folder, &held);
    for (int tries = 1; status.code == MU_NOT_FOUND && tries < LISTING_TRIES; tries++) {
        snapshot_clear(&held);
        status = hold_files(folder, &held);
    }
    MU_TRY(status);
    for (size_t i = 0; i < held.names.count; i++)
        MU_TRY(mu_archive_add_file(archive, held.names.items[i], held.files[i].fd,
                                   held.files[i].size));
    return MU_OK;
}

static mu_status add_database(const char *path, mu_archive *archive) {
    MU_SCOPED(sqlite3_drop) sqlite3 *database = NULL;
    sqlite3_int64 size = 0;
    unsigned char *bytes = NULL;
    if (sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_busy_timeout(database, BUSY_TIMEOUT_MS) == SQLITE_OK)
        bytes = sqlite3_serialize(database, "main", &size, 0);
    if (!bytes)
        return MU_ERROR(MU_DATA_LOSS, "cannot read %s: %s", path, sqlite3_errmsg(database));
    mu_status status = mu_archive_add_bytes(archive, MU_STATE_DATABASE, bytes, (size_t)size);
    sqlite3_free(bytes);
    return status;
}

static mu_status write_archive(const char *state_dir, FILE *file) {
    mu_path folder;
    mu_path database;
    MU_TRY(mu_state_locate(state_dir, &folder));
    MU_TRY(mu_state_check_whole(folder.text));
    MU_TRY(mu_path_format(&database, "%s/" MU_STATE_DATABASE, folder.text));
    if (access(database.text, R_OK) != 0)
        return MU_ERRNO(errno,
                        "run this as the coordinator's user on its machine, with its "
                        "--state-dir: cannot read %s",
                        database.text);
    MU_TRY(mu_path_resolve(folder.text, &folder));
    MU_SCOPED(mu_archive_clear) mu_archive archive = {.file = file};
    MU_TRY(mu_archive_begin_writing(&archive));
    MU_TRY(add_database(database.text, &archive));
    MU_TRY(add_files(&folder, &archive));
    return mu_archive_finish(&archive);
}

static mu_status back_up(const char *state_dir, const char *path) {
    if (mu_text_equal(path, "-"))
        return isatty(STDOUT_FILENO)
                   ? MU_ERROR(MU_INVALID_ARGUMENT, "a backup is not for a terminal: redirect it")
                   : write_archive(state_dir, stdout);
    MU_SCOPED(mu_file_draft_close) mu_file_draft draft = MU_FILE_DRAFT;
    MU_TRY(mu_file_draft_begin(path, 0600, &draft));
    MU_SCOPED(FILE_drop) FILE *file = fdopen(dup(draft.fd), "w");
    if (!file)
        return MU_ERRNO(errno, "cannot write %s", path);
    MU_TRY(write_archive(state_dir, file));
    MU_TRY(mu_file_draft_publish(&draft));
    fprintf(stderr, "Wrote %s. It has the cluster's keys, so keep it secret.\n",
            mu_format_bytes((uint64_t)ftello(file)).text);
    return MU_OK;
}

int mu_backup_main(char **argv) {
    const char *path = NULL;
    const char *state_dir = NULL;
    const mu_option flags[] = {MU_STATE_OPTION(&state_dir)};
    const mu_command_line line = {
        .name = PROGRAM,
        .summary =
            "Copies the coordinator's keys, members, tokens, models, jobs and training runs "
            "to FILE, or with - to standard output. Run it on the coordinator's machine; the "
            "coordinator may be running. Whoever has the file has control of the cluster.",
        MU_OPERAND("FILE", &path),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, back_up(state_dir, path));
}
