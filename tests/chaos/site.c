#include "tests/chaos/site.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "base/options.h"
#include "base/path.h"
#include "base/process.h"
#include "base/thread.h"
#include "trust/key.h"

#define PROGRAM "test-c-site"

mu_status note(caller *self, const char *call, mu_status outcome) {
    self->ended = mu_now();
    self->last_code = outcome.code;
    dprintf(self->journal, "%s %s %.6f %.6f %d %s\n", self->job, call, mu_seconds(self->started),
            mu_seconds(self->ended), outcome.code, outcome.message);
    return outcome;
}

void check(caller *self, bool right, const char *what, uint64_t number) {
    CALL(self, "answer",
         right ? MU_OK : MU_ERROR(MU_DATA_LOSS, "%s %" PRIu64 " is wrong", what, number));
}

uint32_t roll(caller *self, uint32_t sides) {
    return (uint32_t)nrand48(self->dice) % sides;
}

void take_pause(caller *self) {
    poll(NULL, 0, (int)roll(self, LONGEST_PAUSE_MS));
}

static void *keep_doing(void *context) {
    caller *self = context;
    const mu_connect_options login = {sizeof login, .credentials = self->folder,
                                      .timeout_ms = 1000 * TIMEOUT};
    for (;; take_pause(self)) {
        MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
        if (mu_failed(CALL(self, "connect", mu_connect(&login, &cluster))))
            continue;
        mu_status outcome = self->work(self, cluster);
        mu_cluster_drop(&cluster);
        /* This stands for all that was closed since the last call, and has any failure that was no
         * call's. */
        self->started = self->ended;
        note(self, "close", outcome.code == self->last_code ? MU_OK : outcome);
    }
    return NULL;
}

static mu_status run(const char *folder, uint32_t rank) {
    static caller callers[] = {
        {.job = "experts", .work = call_experts},
        {.job = "collectives", .work = call_collectives},
        {.job = "spread", .work = call_collectives},
        {.job = "messaging", .work = pass_messages},
        {.job = "training", .work = train},
        {.job = "groups", .work = run_group},
    };
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/journal", folder));
    int journal = open(path.text, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (journal < 0)
        return MU_ERRNO(errno, "cannot open %s", path.text);
    for (caller *each = callers; each < callers + MU_COUNT(callers); each++) {
        *each = (caller){each->job, each->work, folder, rank, .journal = journal};
        MU_TRY(mu_random_bytes(each->dice, sizeof each->dice));
        MU_TRY(mu_thread_start(each->job, keep_doing, each, &(pthread_t){0}));
    }
    for (;;)
        pause();
}

int main(int argc, char **argv) {
    (void)argc;
    const char *folder = ".";
    uint64_t rank = 0;
    const mu_option flags[] = {
        MU_TEXT_OPTION("state-dir", &folder, "DIR", "Has a login, the reference and the journal."),
        {"rank", MU_OPTION_COUNT, &rank, "R", "Default: 0.", 0, SITES - 1},
    };
    mu_command_line line = {.name = PROGRAM,
                            .summary = "Does every job at once, without end.",
                            .options = flags,
                            .option_count = MU_COUNT(flags)};
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, run(folder, (uint32_t)rank));
}
