/* A pipeline of two stages. Rank 0 squares batches of numbers and sends them on, and rank 1 adds
 * them up. Each has several batches in flight, so the stages and the network work at once.
 *
 *     muster dev --allow-run -- muster run -n 2 -- example-pipeline
 *
 * `muster run` gives each a token for its rank of a job, which is all that an engine needs.
 */
#include <stdio.h>

#include <muster/message.h>

enum {
    BATCHES = 200,
    VALUES = 50000,
    IN_FLIGHT = 4
};

static double batches[IN_FLIGHT][VALUES];

#define TRY(call)                     \
    do {                              \
        mu_status tried = (call);     \
        if (tried.code != MU_SUCCESS) \
            return tried;             \
    } while (0)

static const mu_status success = {MU_SUCCESS, ""};

static mu_status finish(mu_transfer *transfer) {
    mu_status status = mu_transfer_wait(transfer, 60, NULL);
    mu_transfer_release(transfer);
    return status;
}

/* A batch's number is its tag. */
static mu_status square(mu_endpoint *next) {
    mu_transfer *sends[IN_FLIGHT];
    for (uint64_t number = 0; number < BATCHES + IN_FLIGHT; number++) {
        size_t slot = number % IN_FLIGHT;
        if (number >= IN_FLIGHT)
            TRY(finish(sends[slot]));
        if (number >= BATCHES)
            continue;
        for (uint64_t i = 0; i < VALUES; i++)
            batches[slot][i] = (double)((number + i) * (number + i));
        TRY(mu_tag_send(next, number, batches[slot], sizeof batches[slot], NULL, &sends[slot]));
    }
    return success;
}

static mu_status add_up(mu_engine *engine, mu_endpoint *previous) {
    mu_transfer *receives[IN_FLIGHT];
    double total = 0;
    for (uint64_t number = 0; number < BATCHES + IN_FLIGHT; number++) {
        size_t slot = number % IN_FLIGHT;
        if (number >= IN_FLIGHT) {
            TRY(finish(receives[slot]));
            for (size_t i = 0; i < VALUES; i++)
                total += batches[slot][i];
        }
        if (number < BATCHES)
            TRY(mu_tag_recv(engine, previous, number, MU_EXACT_TAG, batches[slot],
                            sizeof batches[slot], NULL, &receives[slot]));
    }
    printf("%d batches add up to %.0f\n", BATCHES, total);
    return success;
}

static mu_status run_stage(mu_engine *engine) {
    mu_engine_info self = {.size = sizeof self};
    mu_endpoint *other = NULL;
    TRY(mu_engine_get_info(engine, &self));
    TRY(mu_engine_start_thread(engine, NULL)); /* so that messages move while this one computes */
    TRY(mu_endpoint_open_rank(engine, 1 - self.rank, &other));
    return self.rank == 0 ? square(other) : add_up(engine, other);
}

int main(void) {
    mu_cluster *cluster = NULL;
    mu_engine *engine = NULL;
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = mu_engine_open(cluster, NULL, &engine);
    mu_cluster_close(cluster);
    if (status.code == MU_SUCCESS)
        status = run_stage(engine);
    mu_status closed = mu_engine_close(engine);
    if (status.code == MU_SUCCESS)
        status = closed;
    if (status.code != MU_SUCCESS)
        fprintf(stderr, "%s\n", status.message);
    return status.code != MU_SUCCESS;
}
