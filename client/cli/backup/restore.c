/* `muster restore`: a state folder, from a backup.
 *
 * The folder may be a mount point, so it cannot be renamed into place. It is marked instead until
 * it is whole, and no coordinator starts from a marked one. */
#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "client/cli/backup/archive.h"
#include "client/cli/backup/place.h"
#include "client/cli/command.h"
#include "client/state.h"

#define PROGRAM "muster restore"

static mu_status list_contents(const char *folder, mu_strings *out) {
    static char *const ignored[] = {".", "..", "lost+found", MU_STATE_RESTORING};
    MU_SCOPED(DIR_drop) DIR *entries = opendir(folder);
    if (!entries)
        return MU_ERRNO(errno, "cannot read %s", folder);
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (!mu_strings_contain(ignored, MU_COUNT(ignored), entry->d_name))
            MU_TRY(mu_strings_format(out, "%s/%s", folder, entry->d_name));
    return MU_OK;
}

/* Only for a marked folder, which has nothing but what a restore put there. */
static mu_status empty_out(const char *folder) {
    MU_SCOPED(mu_strings_clear) mu_strings contents = {0};
    MU_TRY(list_contents(folder, &contents));
    for (size_t i = 0; i < contents.count; i++)
        MU_TRY(mu_folder_remove(contents.items[i]));
    return MU_OK;
}

static mu_status check_vacant(const char *folder) {
    MU_SCOPED(mu_strings_clear) mu_strings contents = {0};
    MU_TRY(list_contents(folder, &contents));
    if (contents.count > 0)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "%s is not empty: move it aside, or choose another with --state-dir",
                        folder);
    return MU_OK;
}

/* Root would leave files that the coordinator's user cannot read. */
static mu_status check_user(mu_path folder) {
    struct stat found;
    if ((stat(folder.text, &found) == 0 || stat(dirname(folder.text), &found) == 0) &&
        geteuid() == 0 && found.st_uid != 0)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "%s is not root's: run this as the coordinator's user, as with 'sudo -u "
                        "muster muster restore - < FILE'",
                        folder.text);
    return MU_OK;
}

static mu_status restore_into(const char *folder, FILE *file) {
    mu_path mark;
    MU_TRY(mu_path_format(&mark, "%s/" MU_STATE_RESTORING, folder));
    MU_TRY(mu_path_exists(mark.text) ? empty_out(folder) : check_vacant(folder));
    MU_TRY(mu_folder_create(mark.text));
    MU_SCOPED(mu_archive_clear) mu_archive archive = {.file = file};
    mu_status unpacked = mu_archive_unpack(&archive, folder);
    /* The mark stays, or a coordinator that is restarted for ever would found a new cluster here.
     */
    if (mu_failed(unpacked))
        return mu_failed(empty_out(folder)) ? mu_within(unpacked, "%s is left half made", folder)
                                            : unpacked;
    MU_TRY(mu_folder_remove(mark.text));
    return mu_folder_sync(folder);
}

static mu_status restore(const char *state_dir, const char *path) {
    bool piped = mu_text_equal(path, "-");
    MU_SCOPED(FILE_drop) FILE *file = piped ? NULL : fopen(path, "re");
    if (!piped && !file)
        return MU_ERRNO(errno, "cannot open %s", path);
    mu_path folder;
    MU_SCOPED(mu_fd_drop) int claim = -1;
    MU_TRY(mu_state_locate(state_dir, &folder));
    MU_TRY(check_user(folder));
    MU_TRY(mu_folder_claim(folder.text, &claim));
    MU_TRY(restore_into(folder.text, piped ? stdin : file));
    mu_text_clean(folder.text);
    fprintf(stderr,
            "Restored %s. Start the coordinator, and revoke again whatever was revoked after the "
            "backup was made.\n",
            folder.text);
    return MU_OK;
}

int mu_restore_main(char **argv) {
    const char *path = NULL;
    const char *state_dir = NULL;
    const mu_option flags[] = {MU_STATE_OPTION(&state_dir)};
    const mu_command_line line = {
        .name = PROGRAM,
        .summary = "Makes a coordinator's state folder from FILE, which 'muster backup' wrote, or "
                   "with - from standard input. The folder must be empty or absent, and no "
                   "coordinator may be using it. Workers and logins then work as before.",
        MU_OPERAND("FILE", &path),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, restore(state_dir, path));
}
