/* An Exec of 4 KB each way from the C client to a worker, beside raw OpenSSL moving the same bytes.
 * round_trip.py makes the checkpoint and the cluster for it. */
#include <stdio.h>

#include <muster/client.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/stats.h"
#include "bench/tls_echo.h"
#include "client/handles.h"

/* The subjects take turns, so that a noisy second falls on all of them. */
enum {
    TURNS = 40,
    CALLS_PER_TURN = 500,
    HIDDEN = ECHO_BYTES / 2
};

typedef struct subject {
    const char *name;
    mu_status (*round_trip)(void *context);
    void *context;
} subject;

static mu_status exec_round_trip(void *model) {
    uint16_t row[HIDDEN] = {0};
    uint16_t output[HIDDEN];
    const uint32_t first = 0;
    return mu_model_exec(model, &(mu_exec){.size = sizeof(mu_exec),
                                           .dtype = MU_BF16,
                                           .rows = row,
                                           .row_count = 1,
                                           .pair_rows = &first,
                                           .pair_experts = &first,
                                           .pair_count = 1,
                                           .output = output});
}

static mu_status compare(const subject *subjects, size_t count) {
    const size_t calls = (size_t)TURNS * CALLS_PER_TURN;
    MU_SCOPED(mu_free_drop) double *samples = NULL;
    MU_TRY(MU_NEW_ARRAY(samples, count * calls));
    for (size_t turn = 0; turn < TURNS * count; turn++) {
        const subject *next = &subjects[turn % count];
        double *times = samples + turn % count * calls + turn / count * CALLS_PER_TURN;
        for (size_t i = 0; i < CALLS_PER_TURN; i++) {
            mu_time started = mu_now();
            MU_TRY(next->round_trip(next->context));
            times[i] = 1e6 * mu_seconds(mu_now() - started);
        }
    }
    printf("%-30s %10s %10s %12s %12s\n", "4 KB each way", "median us", "p99 us", "x blocking",
           "x polling");
    for (size_t i = 0; i < count; i++) {
        double median = mu_quantile(samples + i * calls, calls, 0.5);
        printf("%-30s %10.1f %10.1f %12.2f %12.2f\n", subjects[i].name, median,
               mu_quantile(samples + i * calls, calls, 0.99),
               median / mu_quantile(samples, calls, 0.5),
               median / mu_quantile(samples + calls, calls, 0.5));
    }
    return MU_OK;
}

static mu_status load(mu_cluster *cluster, const char *path, bool relayed, mu_model **out) {
    MU_TRY(mu_model_load(
        cluster, path,
        &(mu_model_options){.size = sizeof(mu_model_options), .through_coordinator = relayed},
        out));
    if (mu_model_hidden_size(*out) != HIDDEN)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s needs a hidden size of %d", path, HIDDEN);
    return MU_OK;
}

static mu_status run(const char *credentials, const char *path) {
    MU_SCOPED(tls_echo_stop) tls_echo blocking = {0};
    MU_SCOPED(tls_echo_stop) tls_echo polling = {0};
    MU_TRY(tls_echo_start(credentials, false, &blocking));
    MU_TRY(tls_echo_start(credentials, true, &polling));
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_SCOPED(mu_model_drop) mu_model *direct = NULL;
    MU_SCOPED(mu_model_drop) mu_model *relayed = NULL;
    MU_TRY(mu_connect(NULL, &cluster));
    MU_TRY(load(cluster, path, false, &direct));
    MU_TRY(load(cluster, path, true, &relayed));
    const subject subjects[] = {
        {"raw OpenSSL, blocking", tls_echo_round_trip, &blocking},
        {"raw OpenSSL, polling", tls_echo_round_trip, &polling},
        {"Exec, straight to the worker", exec_round_trip, direct},
        {"Exec, through the coordinator", exec_round_trip, relayed},
    };
    return compare(subjects, MU_COUNT(subjects));
}

int main(int argc, char **argv) {
    const char *credentials = getenv("MUSTER_CREDENTIALS");
    if (argc != 2 || !credentials) {
        fprintf(stderr, "Run bench/round_trip.py instead.\n");
        return MU_EXIT_USAGE;
    }
    return mu_process_conclude(argv[0], run(credentials, argv[1]));
}
