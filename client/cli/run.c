/* `muster run`: one command on many workers, as the ranks of a job. */
#include <inttypes.h>
#include <string.h>

#include <muster/group.h>

#include "base/process.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/sentry.h"
#include "client/groups/resources.h"
#include "client/handles.h"

#define PROGRAM "muster run"

/* Between looks at the signals that have come. */
#define WAIT_SECONDS 0.05

/* After a signal and the patience, to hear that the members have been killed. They are killed all
 * the same when this process exits, as it must if its output is not being read. */
#define KILLING_TIME (3 * MU_SECOND)

/* Members may be running before their group's start returns, so a signal waits this long for it. */
#define STARTING_TIME MU_SECOND

typedef struct run {
    uint64_t workers, max_restarts, job_timeout;
    mu_strings resource_texts, variable_texts, excludes;
    const char *placement;
    bool ship;
    double timeout, patience;
    char **command;

    mu_resources resources;
    mu_resource resource_list[MU_MAX_RESOURCES];
    mu_strings variables;
    mu_sentry sentry;
} run;

static void clear_run(run *self) {
    mu_sentry_stop(&self->sentry);
    mu_strings_clear(&self->resource_texts);
    mu_strings_clear(&self->variable_texts);
    mu_strings_clear(&self->excludes);
    mu_strings_clear(&self->variables);
}

static void say_waiting(void *context, const char *shortfall) {
    fprintf(stderr, PROGRAM ": waiting up to %g s for room: %s\n", ((run *)context)->timeout,
            shortfall);
}

static mu_status read_variables(run *self) {
    for (size_t i = 0; i < self->variable_texts.count; i++) {
        const char *text = self->variable_texts.items[i];
        const char *value = getenv(text);
        if (strchr(text, '='))
            MU_TRY(mu_strings_add(&self->variables, text));
        else if (value)
            MU_TRY(mu_strings_format(&self->variables, "%s=%s", text, value));
        else
            return MU_ERROR(MU_INVALID_ARGUMENT, "--env: %.64s is not set here", text);
    }
    return mu_strings_terminate(&self->variables);
}

static mu_status read_options(run *self, mu_group_options *out) {
    bool spread = mu_text_equal(self->placement, "spread");
    if (!*self->command)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing -- COMMAND");
    if (!spread && !mu_text_equal(self->placement, "pack"))
        return MU_ERROR(MU_INVALID_ARGUMENT, "--placement is pack or spread, not '%.40s'",
                        self->placement);
    if (self->excludes.count > 0 && !self->ship)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--exclude needs --ship");
    if (self->timeout <= 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--timeout must be more than 0");
    MU_TRY(mu_resources_set(&self->resources, MU_CPU, 1));
    MU_TRY(mu_within(mu_resources_parse(&self->resource_texts, &self->resources), "--resource"));
    mu_resources_list(&self->resources, self->resource_list);
    MU_TRY(read_variables(self));
    MU_TRY(mu_strings_terminate(&self->excludes));
    *out = (mu_group_options){
        .size = sizeof *out,
        .command = (const char *const *)self->command,
        .num_workers = (uint32_t)self->workers,
        .resources_per_worker = self->resource_list,
        .resource_count = self->resources.count,
        .placement = spread ? MU_PLACEMENT_SPREAD : MU_PLACEMENT_PACK,
        .timeout_s = self->timeout,
        .variables = (const char *const *)self->variables.items,
        .ship = self->ship ? "." : NULL,
        .excludes = (const char *const *)self->excludes.items,
        .job = true,
        .job_timeout_s = (uint32_t)self->job_timeout,
        .waiting = say_waiting,
        .context = self,
    };
    return MU_OK;
}

/* Waits for the run to end, by itself or by a signal, and then for the members to. */
static mu_status see_through(run *self, mu_group *group, int *exit_status) {
    mu_status outcome;
    do
        outcome = mu_group_wait(group, WAIT_SECONDS, exit_status);
    while (outcome.code == MU_DEADLINE_EXCEEDED && !self->sentry.signal);
    if (!self->sentry.signal) {
        mu_group_shutdown(group, self->patience);
        return outcome;
    }
    mu_time deadline = mu_now() + mu_span_of(self->patience);
    outcome = mu_group_signal(group, self->sentry.signal);
    while (!mu_failed(outcome) && mu_group_running(group) > 0 && mu_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = mu_span_of(WAIT_SECONDS / 5)}, NULL);
    mu_group_shutdown(group, 0);
    return MU_OK;
}

/* A member has failed, or a worker or the coordinator has been lost. */
static bool merits_restart(mu_status outcome) {
    return outcome.code == MU_ABORTED || outcome.code == MU_UNAVAILABLE ||
           outcome.code == MU_DEADLINE_EXCEEDED;
}

static mu_status run_group(run *self, mu_cluster *cluster, const mu_group_options *options,
                           int *exit_status) {
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    for (uint64_t restarts = 0;; restarts++) {
        *exit_status = 0;
        self->sentry.grace = STARTING_TIME;
        mu_status outcome =
            group ? mu_group_start(group) : mu_group_create(cluster, options, &group);
        self->sentry.grace = mu_span_of(self->patience) + KILLING_TIME;
        if (!mu_failed(outcome))
            outcome = see_through(self, group, exit_status);
        if (self->sentry.signal || restarts == self->max_restarts || !merits_restart(outcome))
            return outcome;
        fprintf(stderr, PROGRAM ": %s; restart %" PRIu64 " of %" PRIu64 "\n", outcome.message,
                restarts + 1, self->max_restarts);
    }
}

/* Returns the exit status. */
static int connect_and_run(run *self, const mu_connect_options *where) {
    mu_group_options options;
    mu_status status = read_options(self, &options);
    if (mu_failed(status))
        return mu_options_mistake(PROGRAM, status);
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    int exit_status = 0;
    status = mu_sentry_start(&self->sentry);
    if (!mu_failed(status))
        status = mu_connect(where, &cluster);
    if (!mu_failed(status))
        status = run_group(self, cluster, &options, &exit_status);
    int own_status = mu_process_conclude(PROGRAM, status);
    if (self->sentry.signal)
        return 128 + self->sentry.signal;
    return exit_status > 0 ? exit_status : own_status;
}

int mu_run_main(char **argv) {
    MU_SCOPED(clear_run)
    run self = {.workers = 1, .placement = "pack", .timeout = 60, .patience = 5};
    const mu_option flags[] = {
        {"num-workers", MU_OPTION_COUNT, &self.workers, "N",
         "How many copies; also -n. Default: 1.", 1, MU_MAX_SLOTS},
        MU_OPTION("resource", MU_OPTION_LIST, &self.resource_texts, "NAME=COUNT",
                  "What each reserves, such as GPU=1 or memory=8G. May be repeated. CPU is 1 "
                  "unless it is given. Its variable is MUSTER_RUN_RESOURCE."),
        MU_TEXT_OPTION(
            "placement", &self.placement, "HOW",
            "pack, on as few workers as have room (the default), or spread, on as many."),
        MU_OPTION("timeout", MU_OPTION_SECONDS, &self.timeout, "TIME",
                  "How long to wait for room. Default: 1m."),
        MU_OPTION("env", MU_OPTION_LIST, &self.variable_texts, "NAME[=VALUE]",
                  "A variable for each; with no value, as it is here. May be repeated."),
        MU_SWITCH_OPTION("ship", &self.ship,
                         "Run in a temporary copy of the working folder. Otherwise each runs in "
                         "that folder itself if its machine has it, or else in its home."),
        MU_OPTION("exclude", MU_OPTION_LIST, &self.excludes, "PATTERN",
                  "What not to ship, beside .git, virtual environments and Muster's keys. May be "
                  "repeated."),
        {"max-restarts", MU_OPTION_COUNT, &self.max_restarts, "N",
         "How often to start all of them again after a failure. Default: 0.", 0, UINT32_MAX},
        MU_OPTION("patience", MU_OPTION_SECONDS, &self.patience, "TIME",
                  "How long they have to end, after Ctrl-C or another's failure, before they are "
                  "killed. Default: 5s."),
        {"job-timeout", MU_OPTION_DURATION, &self.job_timeout, "TIME",
         "How long a collective waits for a missing rank. Default: 5m.", 1, UINT32_MAX},
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Runs copies of COMMAND on workers that were started with --allow-run. Each "
                   "gets RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT, "
                   "CUDA_VISIBLE_DEVICES, and a collective job with a token for it alone. Their "
                   "output comes here, each line after its rank. Exits with the status of the "
                   "first that fails. Needs an admin.",
        .operands = "-- COMMAND...",
        .command = &self.command,
        MU_FLAGS(flags),
        .renamed = {"resource", "run-resource"},
        .brief = {'n', "num-workers"},
    };
    mu_connect_options where;
    int exit_status = 0;
    return mu_command_parse(line, argv, &where, &exit_status) ? connect_and_run(&self, &where)
                                                              : exit_status;
}
