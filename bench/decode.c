/* A decoding client whose own layers take no time: bench-decode MODEL TRACE TOP_K.
 *
 * TRACE has the experts that tokens chose, as uint32 [tokens, layers, TOP_K]. For each line on
 * standard input, which is a number of seconds, it replays them for that long. Then it prints its
 * tokens a second, and the mean seconds that a layer spent on the network, in queues and computing.
 */
#include <stdio.h>

#include <muster/client.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"

enum {
    MAX_TOP_K = 32,
    MAX_HIDDEN = 8192,
};

typedef struct decoder {
    mu_cluster *cluster;
    mu_model *model;
    FILE *trace;
    uint64_t top_k;
} decoder;

static void decoder_clear(decoder *self) {
    if (self->trace)
        fclose(self->trace);
    mu_model_close(self->model);
    mu_cluster_close(self->cluster);
}

static mu_status next_choice(const decoder *self, uint32_t *experts) {
    if (fread(experts, sizeof *experts, self->top_k, self->trace) == self->top_k)
        return MU_OK;
    if (fseek(self->trace, 0, SEEK_SET) != 0 ||
        fread(experts, sizeof *experts, self->top_k, self->trace) != self->top_k)
        return MU_ERROR(MU_DATA_LOSS, "the trace has no tokens");
    return MU_OK;
}

static mu_status replay(const decoder *self, double seconds) {
    static uint16_t row[MAX_HIDDEN];
    static uint16_t output[MAX_HIDDEN];
    uint32_t experts[MAX_TOP_K];
    float weights[MAX_TOP_K];
    for (size_t i = 0; i < MAX_HIDDEN; i++)
        row[i] = (uint16_t)(0x3E00 + i % 128 + (i % 2 << 15));
    for (size_t i = 0; i < MAX_TOP_K; i++)
        weights[i] = 1 / (float)self->top_k;
    mu_exec_timing last;
    mu_exec_timing sum = {0};
    mu_exec exec = {.size = sizeof exec,
                    .dtype = MU_BF16,
                    .rows = row,
                    .row_count = 1,
                    .pair_rows = (uint32_t[MAX_TOP_K]){0},
                    .pair_experts = experts,
                    .weights = weights,
                    .pair_count = self->top_k,
                    .output = output,
                    .timing = &last};
    double calls = 0;
    mu_time started = mu_now();
    while (mu_seconds(mu_now() - started) < seconds) {
        for (exec.layer = 0; exec.layer < mu_model_layers(self->model); exec.layer++) {
            MU_TRY(next_choice(self, experts));
            MU_TRY(mu_model_exec(self->model, &exec));
            sum.network_ns += last.network_ns;
            sum.queue_ns += last.queue_ns;
            sum.compute_ns += last.compute_ns;
            calls++;
        }
    }
    printf("%f %.9f %.9f %.9f\n",
           calls / mu_model_layers(self->model) / mu_seconds(mu_now() - started),
           mu_seconds((mu_time)sum.network_ns) / calls, mu_seconds((mu_time)sum.queue_ns) / calls,
           mu_seconds((mu_time)sum.compute_ns) / calls);
    fflush(stdout);
    return MU_OK;
}

static mu_status run(const char *name, const char *trace, const char *top_k) {
    MU_SCOPED(decoder_clear) decoder self = {0};
    MU_TRY(mu_parse_count(top_k, &self.top_k));
    MU_TRY(mu_connect(NULL, &self.cluster));
    MU_TRY(mu_model_open(self.cluster, name, NULL, &self.model));
    if (self.top_k > MAX_TOP_K || mu_model_hidden_size(self.model) > MAX_HIDDEN)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the model is too wide");
    if (!(self.trace = fopen(trace, "rbe")))
        return MU_ERROR(MU_NOT_FOUND, "cannot open %s", trace);
    for (char line[64]; fgets(line, sizeof line, stdin);)
        MU_TRY(replay(&self, strtod(line, NULL)));
    return MU_OK;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "Run bench/scaling.py instead.\n");
        return MU_EXIT_USAGE;
    }
    return mu_process_conclude(argv[0], run(argv[1], argv[2], argv[3]));
}
