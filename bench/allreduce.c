/* Allreduces from libmuster, with a process for each rank, perhaps in turn with raw OpenSSL sockets
 * that move the same bytes. Prints a line of seconds for each round. collectives.py runs it. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/options.h"
#include "base/process.h"
#include "bench/tls_echo.h"
#include "client/handles.h"

#define PROGRAM "bench-allreduce"

typedef struct plan {
    const char *job, *credentials;
    uint64_t ranks, bytes, rounds, calls;
    bool raw;
    pthread_barrier_t *line; /* shared by the ranks */
} plan;

typedef struct runner {
    const plan *plan;
    uint32_t rank;
    float *values;
    size_t count;
    mu_communicator *communicator;
    tls_echo echo;
} runner;

/* Small whole numbers, whose average over the ranks is exact. */
static float pattern(size_t index) {
    return (float)(index % 1021);
}

static void fill(const runner *self) {
    for (size_t i = 0; i < self->count; i++)
        self->values[i] = pattern(i) + (float)(2 * self->rank);
}

static mu_status check(const runner *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->values[i] != pattern(i) + (float)(self->plan->ranks - 1))
            return MU_ERROR(MU_DATA_LOSS, "rank %u got a wrong value at %zu", self->rank, i);
    return MU_OK;
}

static mu_status through_muster(const runner *self) {
    return mu_allreduce(self->communicator, self->values, self->values, self->count, MU_F32,
                        MU_OP_AVERAGE);
}

static mu_status through_openssl(const runner *self) {
    return tls_echo_exchange(&self->echo, self->values, self->values);
}

/* From when all ranks start until the last has finished. */
static mu_status time_calls(const runner *self, mu_status (*call)(const runner *self),
                            double *seconds) {
    fill(self);
    pthread_barrier_wait(self->plan->line);
    mu_time started = mu_now();
    for (uint64_t i = 0; i < self->plan->calls; i++)
        MU_TRY(call(self));
    pthread_barrier_wait(self->plan->line);
    *seconds = mu_seconds(mu_now() - started) / (double)self->plan->calls;
    pthread_barrier_wait(self->plan->line);
    return MU_OK;
}

static mu_status run_rounds(const runner *self) {
    MU_TRY(mu_barrier(self->communicator));
    for (uint64_t round = 0; round < self->plan->rounds; round++) {
        double muster = 0;
        double raw = 0;
        MU_TRY(time_calls(self, through_muster, &muster));
        MU_TRY(check(self));
        if (self->plan->raw)
            MU_TRY(time_calls(self, through_openssl, &raw));
        if (self->rank == 0)
            printf("%.9f %.9f\n", muster, raw);
    }
    return MU_OK;
}

static void runner_clear(runner *self) {
    mu_communicator_close(self->communicator);
    tls_echo_stop(&self->echo);
    free(self->values);
}

static mu_status run_rank(const plan *given, uint32_t rank) {
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_SCOPED(runner_clear) runner self = {given, rank, .count = given->bytes / sizeof(float)};
    if (given->raw)
        MU_TRY(tls_echo_start_bulk(given->credentials, self.count * sizeof(float), &self.echo));
    MU_TRY(MU_NEW_ARRAY(self.values, self.count));
    MU_TRY(mu_connect(
        &(mu_connect_options){.size = sizeof(mu_connect_options), .timeout_ms = 60000}, &cluster));
    MU_TRY(mu_communicator_open(cluster, given->job, rank, &self.communicator));
    return run_rounds(&self);
}

static mu_status draw_line(plan *given) {
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    given->line =
        mmap(NULL, sizeof *given->line, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (given->line == MAP_FAILED)
        return MU_ERRNO(errno, "cannot share memory");
    pthread_barrier_init(given->line, &shared, (unsigned)given->ranks);
    return MU_OK;
}

/* The ranks die with this process, so one that fails leaves none at the line. */
static mu_status run(plan *given) {
    if (!given->job || !given->credentials)
        return MU_ERROR(MU_INVALID_ARGUMENT, "run bench/collectives.py instead");
    MU_TRY(draw_line(given));
    for (uint32_t rank = 0; rank < given->ranks; rank++) {
        pid_t child = fork();
        if (child < 0)
            return MU_ERRNO(errno, "cannot start rank %u", rank);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(mu_process_conclude(PROGRAM, run_rank(given, rank)));
        }
    }
    for (int how = 0; wait(&how) > 0;)
        if (how != 0)
            return MU_ERROR(MU_ABORTED, "a rank failed");
    return MU_OK;
}

int main(int argc, char **argv) {
    (void)argc;
    plan given = {.ranks = 2, .bytes = MU_MIB, .rounds = 1, .calls = 1};
    const mu_option flags[] = {
        MU_TEXT_OPTION("job", &given.job, "NAME", "A job of as many ranks."),
        MU_TEXT_OPTION("credentials", &given.credentials, "DIR", "For the raw sockets."),
        {"ranks", MU_OPTION_COUNT, &given.ranks, "N", "Default: 2.", 1, 1024},
        {"bytes", MU_OPTION_BYTES, &given.bytes, "SIZE", "Of f32 values.", 4, UINT64_MAX},
        {"rounds", MU_OPTION_COUNT, &given.rounds, "N", "Each is timed and checked.", 1,
         UINT32_MAX},
        {"calls", MU_OPTION_COUNT, &given.calls, "N", "In a round.", 1, UINT32_MAX},
        MU_SWITCH_OPTION("raw", &given.raw, "Time raw OpenSSL too."),
    };
    mu_command_line line = {.name = PROGRAM,
                            .summary = "Times Allreduce.",
                            .options = flags,
                            .option_count = MU_COUNT(flags)};
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, run(&given));
}
