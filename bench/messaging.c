/* Tagged messages between two processes, beside raw OpenSSL. Prints one round of figures, a name
 * and a number to a line. messaging.py makes the cluster, and takes turns with ucx_perftest. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/stats.h"
#include "bench/tls_echo.h"
#include "client/handles.h"

#define JOB "bench"
#define LARGE_BYTES MU_MIB
#define ACKNOWLEDGEMENT UINT64_MAX

enum {
    ROUND_TRIPS = 10000,
    LARGE_COUNT = 1000,
    SMALL_BYTES = 64,
    SMALL_COUNT = 2000000,
    SMALL_WINDOW = 1024,
    MATCHES = 500000,
    MATCH_BATCH = 50
};

static char payload[LARGE_BYTES];

/* Both ranks run the same functions. Rank 0 sends, and reports. */
typedef struct side {
    uint32_t rank;
    mu_engine *engine;
    mu_endpoint *other;
    size_t ended;
    mu_status failure;
} side;

static void close_side(side *self) {
    mu_engine_close(self->engine);
}

static void count_end(void *context, mu_status status, const mu_message_info *info) {
    (void)info;
    side *self = context;
    self->ended++;
    if (mu_failed(status))
        self->failure = status;
}

static mu_status poll_until(side *self, size_t ended) {
    while (self->ended < ended)
        mu_engine_progress_once(self->engine);
    return self->failure;
}

static mu_status send_one(side *self, uint64_t tag, size_t size) {
    return mu_tag_send(self->other, tag, payload, size,
                       &(mu_transfer_options){sizeof(mu_transfer_options), count_end, self}, NULL);
}

static mu_status post_receive(side *self, uint64_t tag, size_t size) {
    return mu_tag_recv(self->engine, NULL, tag, MU_EXACT_TAG, payload, size,
                       &(mu_transfer_options){sizeof(mu_transfer_options), count_end, self}, NULL);
}

static mu_status round_trip(void *context) {
    side *self = context;
    self->ended = 0;
    MU_TRY(post_receive(self, 1, ECHO_BYTES));
    if (self->rank == 1)
        MU_TRY(poll_until(self, 1));
    MU_TRY(send_one(self, 1, ECHO_BYTES));
    return poll_until(self, 2);
}

static mu_status time_round_trips(mu_status (*trip)(void *context), void *context,
                                  double *microseconds) {
    static double samples[ROUND_TRIPS];
    for (size_t i = 0; i < ROUND_TRIPS; i++) {
        mu_time started = mu_now();
        MU_TRY(trip(context));
        samples[i] = 1e6 * mu_seconds(mu_now() - started);
    }
    *microseconds = mu_quantile(samples, ROUND_TRIPS, 0.5);
    return MU_OK;
}

/* Until rank 1 has received them all. */
static mu_status stream(side *self, size_t size, size_t count, size_t window, double *per_second) {
    MU_TRY(round_trip(self));
    mu_time started = mu_now();
    self->ended = 0;
    for (size_t i = 0; i < count; i++) {
        MU_TRY(poll_until(self, i < window ? 0 : i - window + 1));
        MU_TRY(self->rank == 0 ? send_one(self, 2, size) : post_receive(self, 2, size));
    }
    MU_TRY(poll_until(self, count));
    MU_TRY(self->rank == 0 ? post_receive(self, ACKNOWLEDGEMENT, 0)
                           : send_one(self, ACKNOWLEDGEMENT, 0));
    MU_TRY(poll_until(self, count + 1));
    *per_second = (double)count / mu_seconds(mu_now() - started);
    return MU_OK;
}

/* Rank 1 keeps a receive posted for each of `pending` tags, and rank 0 sends to them out of order,
 * a batch at a time. The figure is rank 1's time in the passes that found work and in posting
 * again. */
static mu_status match(side *self, size_t pending, double *nanoseconds) {
    const uint64_t first = 100;
    const uint64_t stride = 61803; /* has no factor in common with either count */
    if (pending == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there must be a tag to match");
    for (size_t i = 0; self->rank == 1 && i < pending; i++)
        MU_TRY(post_receive(self, first + i, 0));
    MU_TRY(round_trip(self));
    mu_time busy = 0;
    for (size_t done = 0; done < MATCHES; done += MATCH_BATCH) {
        for (self->ended = 0; self->rank == 1 && self->ended < MATCH_BATCH;) {
            mu_time started = mu_now();
            busy += mu_engine_progress_once(self->engine) ? mu_now() - started : 0;
        }
        mu_time started = mu_now();
        for (size_t i = done; i < done + MATCH_BATCH; i++)
            MU_TRY(
                (self->rank == 0 ? send_one : post_receive)(self, first + i * stride % pending, 0));
        busy += mu_now() - started;
        MU_TRY(self->rank == 0 ? post_receive(self, ACKNOWLEDGEMENT, 0)
                               : send_one(self, ACKNOWLEDGEMENT, 0));
        MU_TRY(poll_until(self, MATCH_BATCH + 1));
    }
    mu_engine_cancel_all(self->engine, 0);
    self->failure = MU_OK;
    *nanoseconds = (double)busy / MATCHES;
    return MU_OK;
}

static void report(const char *way, const char *name, double figure) {
    printf("%s_%s %g\n", way, name, figure);
    fflush(stdout);
}

static mu_status measure(mu_cluster *cluster, uint32_t rank, bool tls) {
    MU_SCOPED(close_side) side self = {.rank = rank};
    MU_TRY(mu_engine_open(
        cluster, &(mu_engine_options){sizeof(mu_engine_options), JOB, rank, .tls_only = tls},
        &self.engine));
    MU_TRY(mu_endpoint_open_rank(self.engine, 1 - rank, &self.other));
    double figures[6] = {0};
    MU_TRY(time_round_trips(round_trip, &self, &figures[0]));
    MU_TRY(stream(&self, LARGE_BYTES, LARGE_COUNT, 2, &figures[1]));
    MU_TRY(stream(&self, LARGE_BYTES, LARGE_COUNT, 8, &figures[5]));
    MU_TRY(stream(&self, SMALL_BYTES, SMALL_COUNT, SMALL_WINDOW, &figures[2]));
    if (tls) {
        MU_TRY(match(&self, 100, &figures[3]));
        MU_TRY(match(&self, 100000, &figures[4]));
    }
    const char *way = tls ? "tls" : "shared";
    if (rank == 0) {
        report(way, "round_trip", figures[0]);
        report(way, "large", figures[1] * LARGE_BYTES / 1e6);
        report(way, "large_8", figures[5] * LARGE_BYTES / 1e6);
        report(way, "small", figures[2]);
    } else if (tls) {
        report("match", "100", figures[3]);
        report("match", "100000", figures[4]);
    }
    return MU_OK;
}

static mu_status be_rank(uint32_t rank, bool tls) {
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_TRY(mu_connect(NULL, &cluster));
    return measure(cluster, rank, tls);
}

static mu_status measure_openssl(const char *credentials) {
    double figure = 0;
    for (int polling = 0; polling < 2; polling++) {
        MU_SCOPED(tls_echo_stop) tls_echo echo = {0};
        MU_TRY(tls_echo_start(credentials, polling, &echo));
        MU_TRY(time_round_trips(tls_echo_round_trip, &echo, &figure));
        report(polling ? "polling" : "blocking", "round_trip", figure);
    }
    MU_SCOPED(tls_echo_stop) tls_echo sink = {0};
    MU_TRY(tls_echo_start_sink(credentials, LARGE_BYTES * LARGE_COUNT, &sink));
    mu_time started = mu_now();
    MU_TRY(tls_echo_pour(&sink, payload, LARGE_BYTES));
    report("blocking", "large", LARGE_BYTES * LARGE_COUNT / 1e6 / mu_seconds(mu_now() - started));
    return MU_OK;
}

int main(int argc, char **argv) {
    const char *credentials = getenv("MUSTER_CREDENTIALS");
    if (argc != 2 || !credentials) {
        fprintf(stderr, "Run bench/messaging.py instead.\n");
        return MU_EXIT_USAGE;
    }
    memset(payload, 1, sizeof payload);
    if (strcmp(argv[1], "openssl") == 0)
        return mu_process_conclude(argv[0], measure_openssl(credentials));
    pid_t child = fork();
    int own = mu_process_conclude(argv[0], be_rank(child == 0, strcmp(argv[1], "tls") == 0));
    int others = 0;
    return child < 0 || (child > 0 && waitpid(child, &others, 0) != child) || others || own;
}
