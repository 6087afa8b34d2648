#include "client/cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

mu_progress_line mu_progress_begin(const char *label) {
    return (mu_progress_line){.label = label, .terminal = isatty(STDERR_FILENO), .shown = -1};
}

void mu_progress_show(void *context, uint64_t done, uint64_t total) {
    mu_progress_line *line = context;
    int percent = total ? (int)(100 * (double)done / (double)total) : 100;
    int step = line->terminal ? 1 : 25;
    if (line->shown < 0 ? done == total : percent / step == line->shown / step)
        return;
    line->shown = percent;
    fprintf(stderr, "%s%s: %3d%% of %s%s", line->terminal ? "\r" : "", line->label, percent,
            mu_format_bytes(total).text, line->terminal ? "" : "\n");
}

void mu_progress_end(const mu_progress_line *line) {
    if (line->terminal && line->shown >= 0)
        fputc('\n', stderr);
}
