/* `muster model strip`: a GGUF without its experts. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "client/cli/checkpoint.h"
#include "client/cli/model/model.h"
#include "tensor/strip.h"

#define PROGRAM "muster model strip"

static mu_status strip(const char *source, const char *given) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    mu_path path;
    MU_TRY(mu_open_local_checkpoint(source, 0, &checkpoint));
    MU_TRY(mu_strip_check(checkpoint));
    MU_TRY(given ? mu_path_format(&path, "%s", given)
                 : mu_path_format(&path, "%s.host.gguf", mu_checkpoint_name(checkpoint)));
    MU_SCOPED(mu_file_draft_close) mu_file_draft draft = MU_FILE_DRAFT;
    MU_TRY(mu_file_draft_begin(path.text, DEFFILEMODE, &draft));
    MU_TRY(mu_strip_write(checkpoint, draft.fd, path.text));
    MU_TRY(mu_file_draft_publish(&draft));
    mu_text_clean(path.text);
    printf("%s (%s)\n", path.text, mu_format_bytes((uint64_t)lseek(draft.fd, 0, SEEK_END)).text);
    return MU_OK;
}

int mu_model_strip_main(char **argv) {
    const char *source = NULL;
    const char *out = NULL;
    const mu_option flags[] = {
        MU_TEXT_OPTION("out", &out, "FILE", "Default: NAME.host.gguf, in this folder.")};
    const mu_command_line line = {
        .name = PROGRAM,
        .summary = "Copies a GGUF model, in one file or several, without its experts. The copy is "
                   "all that the host of 'muster llama' needs, "
                   "and llama.cpp alone refuses it. Needs no cluster.",
        MU_OPERAND("PATH", &source),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, strip(source, out));
}
