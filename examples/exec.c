/* Loads a model on the cluster, and sends one row through two of its experts.
 *
 *     muster dev -- example-exec ibm-granite/granite-3.1-1b-a400m-instruct
 */
#include <stdio.h>
#include <stdlib.h>

#include <muster/client.h>

static mu_status run_experts(mu_model *model, float *row, void *sum) {
    uint32_t layer = 0;
    while (mu_model_experts(model, layer) == 0)
        layer++;
    for (uint32_t i = 0; i < mu_model_hidden_size(model); i++)
        row[i] = 1;
    mu_exec exec = {
        .size = sizeof exec,
        .layer = layer,
        .dtype = MU_F32,
        .rows = row,
        .row_count = 1,
        .pair_rows = (uint32_t[]){0, 0},
        .pair_experts = (uint32_t[]){0, mu_model_experts(model, layer) - 1},
        .weights = (float[]){0.75F, 0.25F},
        .pair_count = 2,
        .output = sum,
    };
    return mu_model_exec(model, &exec);
}

static mu_status print_sum(mu_model *model) {
    uint32_t hidden = mu_model_hidden_size(model);
    float *rows = calloc(2, hidden * sizeof *rows);
    if (!rows)
        return (mu_status){MU_RESOURCE_EXHAUSTED, "out of memory"};
    mu_status status = run_experts(model, rows, rows + hidden);
    for (uint32_t i = 0; status.code == MU_SUCCESS && i < hidden; i++)
        printf("%g\n", rows[hidden + i]);
    free(rows);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "Usage: %s CHECKPOINT\n", argv[0]);
        return 2;
    }
    mu_cluster *cluster = NULL;
    mu_model *model = NULL;
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = mu_model_load(cluster, argv[1], NULL, &model);
    if (status.code == MU_SUCCESS)
        status = print_sum(model);
    if (status.code != MU_SUCCESS)
        fprintf(stderr, "%s\n", status.message);
    mu_model_close(model);
    mu_cluster_close(cluster);
    return status.code != MU_SUCCESS;
}
