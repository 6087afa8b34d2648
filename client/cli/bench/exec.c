/* `muster bench exec`: one layer's time on a running cluster. */
#include "base/process.h"
#include "base/stats.h"
#include "client/cli/bench/bench.h"
#include "client/handles.h"
#include "rpc/json.h"

#define TIME_PER_PATH (2 * MU_SECOND)

enum {
    MAX_SAMPLES = 100000,
    LEAST_SAMPLES = 5
};

typedef struct settings {
    const char *model;
    uint64_t rows, top_k;
    bool json;
} settings;

/* The arrays of a weighted bf16 call, as a host sends them. */
typedef struct workload {
    mu_exec exec;
    uint16_t *rows, *output;
    uint32_t *pair_rows, *pair_experts;
    float *weights;
} workload;

static void workload_clear(workload *work) {
    free(work->rows);
    free(work->output);
    free(work->pair_rows);
    free(work->pair_experts);
    free(work->weights);
}

static mu_status workload_create(const settings *asked, const mu_model *model, workload *out) {
    size_t values = asked->rows * mu_model_hidden_size(model);
    size_t pairs = asked->rows * asked->top_k;
    MU_TRY(MU_NEW_ARRAY(out->rows, values));
    MU_TRY(MU_NEW_ARRAY(out->output, values));
    MU_TRY(MU_NEW_ARRAY(out->pair_rows, pairs));
    MU_TRY(MU_NEW_ARRAY(out->pair_experts, pairs));
    MU_TRY(MU_NEW_ARRAY(out->weights, pairs));
    /* Numbers of either sign from 0.5 to 1. */
    for (size_t i = 0; i < values; i++)
        out->rows[i] = (uint16_t)(0x3F00 | (i * 40503 & 0x807F));
    for (size_t i = 0; i < pairs; i++) {
        out->pair_rows[i] = (uint32_t)(i / asked->top_k);
        out->weights[i] = 1 / (float)asked->top_k;
    }
    out->exec = (mu_exec){.size = sizeof out->exec,
                          .dtype = MU_BF16,
                          .rows = out->rows,
                          .row_count = asked->rows,
                          .pair_rows = out->pair_rows,
                          .pair_experts = out->pair_experts,
                          .weights = out->weights,
                          .pair_count = pairs,
                          .output = out->output};
    return MU_OK;
}

/* Moves on to the next sparse layer and to other experts, so that no call finds its weights in the
 * cache. */
static void workload_advance(workload *work, const mu_model *model, size_t top_k, unsigned *seed) {
    mu_exec *exec = &work->exec;
    uint32_t experts = 0;
    while (experts == 0) {
        exec->layer = (exec->layer + 1) % mu_model_layers(model);
        experts = mu_model_experts(model, exec->layer);
    }

    uint32_t stride = MU_MAX(experts / (uint32_t)top_k, 1);
    for (size_t i = 0; i < exec->pair_count; i++)
        work->pair_experts[i] =
            ((uint32_t)(i % top_k) * stride + (uint32_t)rand_r(seed) % stride) % experts;
}

static mu_status time_path(mu_cluster *cluster, const settings *asked, bool relayed,
                           json_t *results) {
    MU_SCOPED(mu_model_drop) mu_model *model = NULL;
    MU_SCOPED(workload_clear) workload work = {0};
    MU_SCOPED(mu_free_drop) double *samples = NULL;
    mu_model_options options = {.size = sizeof options, .through_coordinator = relayed};
    MU_TRY(mu_model_open(cluster, asked->model, &options, &model));
    MU_TRY(workload_create(asked, model, &work));
    MU_TRY(MU_NEW_ARRAY(samples, MAX_SAMPLES));
    size_t count = 0;
    unsigned seed = 1;
    for (mu_time end = mu_now() + TIME_PER_PATH;
         count < LEAST_SAMPLES || (count < MAX_SAMPLES && mu_now() < end);) {
        workload_advance(&work, model, asked->top_k, &seed);
        mu_time started = mu_now();
        MU_TRY(mu_model_exec(model, &work.exec));
        samples[count++] = 1e3 * mu_seconds(mu_now() - started);
    }
    double median = mu_quantile(samples, count, 0.5);
    double tail = mu_quantile(samples, count, 0.99);
    if (!asked->json)
        printf("%-25s median %.3f ms, 99th percentile %.3f ms, %zu calls\n",
               relayed ? "Through the coordinator:" : "Straight to the workers:", median, tail,
               count);
    json_t *figures =
        json_pack("{sf sf sI}", "median_ms", median, "p99_ms", tail, "calls", (json_int_t)count);
    return mu_allocated(json_object_set_new(results, relayed ? "relayed" : "direct", figures) == 0
                            ? results
                            : NULL);
}

static mu_status time_exec(const mu_connect_options *options, const settings *asked) {
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_SCOPED(json_t_drop) json_t *results = json_object();
    MU_TRY(mu_connect(options, &cluster));
    MU_TRY(time_path(cluster, asked, true, results));
    MU_TRY(time_path(cluster, asked, false, results));
    return asked->json ? mu_json_print(MU_TAKE(results)) : MU_OK;
}

int mu_bench_exec_main(char **argv) {
    settings asked = {.rows = 1, .top_k = 8};
    const mu_option flags[] = {
        MU_TEXT_OPTION("model", &asked.model, "NAME", "A loaded model. Default: the only one."),
        {"rows", MU_OPTION_COUNT, &asked.rows, "N", "Rows in a call. Default: 1, as in decoding.",
         1, 4096},
        {"top-k", MU_OPTION_COUNT, &asked.top_k, "K", "Experts for each row. Default: 8.", 1, 256},
        MU_JSON_OPTION(&asked.json),
    };
    mu_command_line line = {
        .name = "muster bench exec",
        .summary = "Times one layer's Exec from this machine, through the coordinator and straight "
                   "to the workers, cycling over a loaded model's layers and experts.",
        MU_FLAGS(flags),
    };
    mu_connect_options cluster;
    int exit_status = 0;
    if (!mu_command_parse(line, argv, &cluster, &exit_status))
        return exit_status;
    return mu_process_conclude(line.name, time_exec(&cluster, &asked));
}
