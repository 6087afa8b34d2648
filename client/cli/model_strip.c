/* muster model strip: a GGUF without its experts. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "client/cli/checkpoint.h"
#include "client/cli/command.h"
#include "tensor/strip.h"

#define NAME "muster model strip"

static mu_status already_there(const char *path) {
    return MU_ERROR(MU_ALREADY_EXISTS, "%s exists already: delete it, or choose another with --out",
                    path);
}

/* The file gets its name only when it is whole, and replaces nothing. */
static mu_status write_and_name(const mu_checkpoint *checkpoint, int fd, const char *partial,
                                const char *path) {
    mode_t forbidden = umask(0);
    umask(forbidden);
    MU_TRY(mu_strip_write(checkpoint, fd, path));
    if (fchmod(fd, DEFFILEMODE & ~forbidden) != 0 || fsync(fd) != 0)
        return MU_ERRNO(errno, "cannot write %s", path);
    if (mu_path_exists(path))
        return already_there(path);
    return rename(partial, path) == 0 ? MU_OK : MU_ERRNO(errno, "cannot write %s", path);
}

static mu_status strip(const char *source, const char *given) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    mu_path path;
    mu_path partial;
    MU_TRY(mu_open_local_checkpoint(source, 0, &checkpoint));
    MU_TRY(mu_strip_check(checkpoint));
    MU_TRY(given ? mu_path_format(&path, "%s", given)
                 : mu_path_format(&path, "%s.host.gguf", mu_checkpoint_name(checkpoint)));
    if (mu_path_exists(path.text))
        return already_there(path.text);
    MU_TRY(mu_path_format(&partial, "%s.partial-XXXXXX", path.text));
    MU_SCOPED(mu_fd_drop) int fd = mkostemp(partial.text, O_CLOEXEC);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot write %s", path.text);
    mu_status status = write_and_name(checkpoint, fd, partial.text, path.text);
    if (mu_failed(status)) {
        unlink(partial.text);
        return status;
    }
    mu_text_clean(path.text);
    printf("%s (%s)\n", path.text, mu_format_bytes((uint64_t)lseek(fd, 0, SEEK_END)).text);
    return MU_OK;
}

int mu_model_strip_main(char **argv) {
    const char *source = NULL;
    const char *out = NULL;
    const mu_option flags[] = {
        MU_TEXT_OPTION("out", &out, "FILE", "Default: NAME.host.gguf, in this folder.")};
    const mu_command_line line = {
        .name = NAME,
        .summary = "Copies a GGUF model, in one file or several, without its experts. The copy is "
                   "all that the host of 'muster llama' needs, "
                   "and llama.cpp alone refuses it. Needs no cluster.",
        MU_OPERAND("PATH", &source),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(NAME, strip(source, out));
}
