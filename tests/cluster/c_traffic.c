/* Keeps asynchronous, ordered calls of the model "tiny" in flight until standard input ends:
 * straight to the workers or, if argv[1] is "relayed", through the coordinator. Each line that it
 * reads makes it print how many it has finished. It fails at the first that fails or has other bits
 * than before. At the end it cancels some, and prints the model's report. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <muster/client.h>

enum {
    LAYERS = 2,
    IN_FLIGHT = 2 * LAYERS,
    MAX_HIDDEN = 256,
    MAX_EXPERTS = 64,
};

typedef struct slot {
    mu_pending *pending;
    mu_exec_timing timing;
    float output[MAX_HIDDEN], first[MAX_HIDDEN];
} slot;

static void check(bool holds, const char *what) {
    if (!holds) {
        printf("failed: %s\n", what);
        exit(1);
    }
}

static void check_status(mu_status status) {
    check(status.code == MU_SUCCESS, status.message);
}

static void start(mu_model *model, uint32_t layer, slot *into) {
    float values[MAX_HIDDEN];
    uint32_t experts[MAX_EXPERTS];
    for (uint32_t i = 0; i < MAX_HIDDEN; i++)
        values[i] = 1 / (float)(i + 1);
    for (uint32_t i = 0; i < MAX_EXPERTS; i++)
        experts[i] = i;
    mu_exec exec = {.size = sizeof exec,
                    .layer = layer,
                    .dtype = MU_F32,
                    .rows = values,
                    .row_count = 1,
                    .pair_rows = (uint32_t[MAX_EXPERTS]){0},
                    .pair_experts = experts,
                    .weights = values,
                    .pair_count = mu_model_experts(model, layer),
                    .output = into->output,
                    .ordered = true,
                    .timing = &into->timing};
    check_status(mu_model_exec_start(model, &exec, &into->pending));
}

/* Returns false once the input has ended. It also paces the calls. */
static bool answer_questions(size_t finished) {
    if (poll(&(struct pollfd){.events = POLLIN}, 1, 1) == 0)
        return true;
    if (getchar() == EOF)
        return false;
    printf("%zu\n", finished);
    return fflush(stdout) == 0;
}

static void print_share(void *context, const mu_share_report *share) {
    (void)context;
    printf(" %s:%" PRIu32, share->worker_id, share->experts);
}

static void wind_down(mu_model *model, slot *slots) {
    /* This one ends although nobody waits for it. */
    while (!mu_pending_is_done(slots[0].pending))
        poll(NULL, 0, 1);
    check_status(mu_pending_wait(slots[0].pending));
    start(model, 0, &slots[0]);
    for (size_t i = 0; i < IN_FLIGHT; i++) {
        mu_pending_cancel(slots[i].pending);
        mu_status status = mu_pending_wait(slots[i].pending);
        check(status.code == MU_SUCCESS || status.code == MU_CANCELLED, status.message);
    }
    mu_model_report report = {.size = sizeof report};
    check_status(mu_model_describe(model, &report, print_share, NULL));
    printf(" missing:%" PRIu32 "\n", report.missing);
}

int main(int argc, char **argv) {
    static slot slots[IN_FLIGHT];
    mu_cluster *cluster = NULL;
    mu_model *model = NULL;
    mu_model_options options = {.size = sizeof options,
                                .through_coordinator = argc > 1 && strcmp(argv[1], "relayed") == 0};
    check_status(mu_connect(NULL, &cluster));
    check_status(mu_model_open(cluster, "tiny", &options, &model));
    check(mu_model_hidden_size(model) <= MAX_HIDDEN && mu_model_experts(model, 0) <= MAX_EXPERTS,
          "too large");
    for (uint32_t i = 0; i < IN_FLIGHT; i++)
        start(model, i % LAYERS, &slots[i]);
    for (size_t finished = 0; answer_questions(finished); finished++) {
        slot *next = &slots[finished % IN_FLIGHT];
        check_status(mu_pending_wait(next->pending));
        if (finished < IN_FLIGHT)
            memcpy(next->first, next->output, sizeof next->first);
        check(memcmp((char *)next->first, (char *)next->output, sizeof next->first) == 0,
              "other bits");
        check(next->timing.compute_ns > 0 && next->timing.network_ns > 0, "no timing");
        start(model, finished % LAYERS, next);
    }
    wind_down(model, slots);
    mu_model_close(model);
    mu_cluster_close(cluster);
    return 0;
}
