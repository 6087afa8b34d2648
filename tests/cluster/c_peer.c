/* One rank for test_messaging.py: test-c-peer JOB RANK PEER_TIMEOUT [RANK_TO_WATCH...]
 *
 * It sends each message back with its tag, until one has the tag STOP. For each rank that it
 * watches it keeps a receive posted, and prints how the two are connected, and how that receive
 * ends. */
#include <inttypes.h>
#include <stdio.h>

#include "base/process.h"
#include "client/handles.h"

#define STOP UINT64_C(999)
#define NEVER_SENT UINT64_MAX

static void on_flushed(void *context, mu_status status, const mu_message_info *info) {
    mu_endpoint_info facts = {.size = sizeof facts};
    if (!mu_failed(status) && !mu_failed(mu_endpoint_get_info(context, &facts)))
        printf("rank %" PRId64 ": %s\n", info->rank, facts.shared_memory ? "shared memory" : "TLS");
}

static void on_lost(void *context, mu_status status, const mu_message_info *info) {
    (void)context;
    printf("rank %" PRId64 " ended with %d: %s\n", info->rank, status.code, status.message);
}

static mu_status watch(mu_engine *engine, uint32_t rank) {
    mu_endpoint *endpoint = NULL;
    MU_TRY(mu_endpoint_open_rank(engine, rank, &endpoint));
    mu_transfer_options lost = {sizeof lost, on_lost, NULL};
    mu_transfer_options flushed = {sizeof flushed, on_flushed, endpoint};
    MU_TRY(mu_tag_recv(engine, endpoint, NEVER_SENT, MU_EXACT_TAG, NULL, 0, &lost, NULL));
    /* With its top bit set, the other does not send it back. */
    MU_TRY(mu_tag_send(endpoint, UINT64_C(1) << 63, NULL, 0, NULL, NULL));
    return mu_endpoint_flush(endpoint, &flushed, NULL);
}

static void free_buffer(void *buffer, mu_status status, const mu_message_info *info) {
    (void)status, (void)info;
    free(buffer);
}

static mu_status send_back(mu_engine *engine, mu_message_info message) {
    MU_SCOPED(mu_free_drop) char *buffer = NULL;
    mu_transfer *receive = NULL;
    MU_TRY(MU_NEW_ARRAY(buffer, message.length));
    MU_TRY(mu_tag_recv(engine, NULL, message.tag, MU_EXACT_TAG, buffer, message.length, NULL,
                       &receive));
    mu_status received = mu_transfer_wait(receive, 0, &message);
    mu_transfer_release(receive);
    mu_endpoint *sender = NULL;
    MU_TRY(received);
    MU_TRY(mu_endpoint_open_rank(engine, (uint32_t)message.rank, &sender));
    char *owned = MU_TAKE(buffer);
    return mu_tag_send(sender, message.tag, owned, message.length,
                       &(mu_transfer_options){sizeof(mu_transfer_options), free_buffer, owned},
                       NULL);
}

static mu_status serve(mu_engine *engine, char **watched) {
    for (; *watched; watched++)
        MU_TRY(watch(engine, (uint32_t)strtoul(*watched, NULL, 10)));
    for (mu_message_info message = {0};;) {
        if (!mu_tag_probe(engine, NULL, 0, UINT64_C(1) << 63, &message))
            mu_engine_wait_progress(engine, 0);
        else if (message.tag == STOP)
            return MU_OK;
        else
            MU_TRY(send_back(engine, message));
    }
}

static mu_status run(char **argv) {
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    mu_engine *engine = NULL;
    mu_engine_options options = {sizeof options, argv[1], (uint32_t)strtoul(argv[2], NULL, 10),
                                 .peer_timeout_s = strtod(argv[3], NULL),
                                 .max_message_bytes = 32 * MU_MIB};
    MU_TRY(mu_connect(NULL, &cluster));
    MU_TRY(mu_engine_open(cluster, &options, &engine));
    mu_status served = serve(engine, argv + 4);
    mu_status closed = mu_engine_close(engine);
    return mu_failed(served) ? served : closed;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    return argc < 4 ? MU_EXIT_USAGE : mu_process_conclude(argv[0], run(argv));
}
