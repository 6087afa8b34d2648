/* Lets a Python test drive libmuster. It opens the model argv[1], straight to the workers or, if
 * argv[2] is "relayed", through the coordinator. Then for each line "LAYER TIMEOUT_MS EXPERT..." it
 * sends a row of ones through those experts from two threads at once, and prints the code, then the
 * sum or the message. The lines "load NAME", "open NAME" and "unload NAME" do that with a model,
 * which is a copy of the first, and print the code and the message. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <muster/client.h>

enum {
    MAX_HIDDEN = 256,
    MAX_PAIRS = 16
};

typedef struct call {
    mu_model *model;
    mu_exec exec;
    float output[MAX_HIDDEN];
    mu_status status;
} call;

static void *make_call(void *context) {
    call *made = context;
    made->exec.output = made->output;
    made->status = mu_model_exec(made->model, &made->exec);
    return NULL;
}

static void answer(mu_model *model, char *line) {
    float ones[MAX_HIDDEN];
    for (size_t i = 0; i < MAX_HIDDEN; i++)
        ones[i] = 1;
    uint32_t rows[MAX_PAIRS] = {0};
    uint32_t experts[MAX_PAIRS];
    call first = {.model = model,
                  .exec = {.size = sizeof first.exec,
                           .dtype = MU_F32,
                           .rows = ones,
                           .row_count = 1,
                           .pair_rows = rows,
                           .pair_experts = experts,
                           .weights = ones}};
    first.exec.layer = (uint32_t)strtoul(line, &line, 10);
    first.exec.timeout_ms = (uint32_t)strtoul(line, &line, 10);
    while (*line == ' ' && first.exec.pair_count < MAX_PAIRS)
        experts[first.exec.pair_count++] = (uint32_t)strtoul(line, &line, 10);

    call second = first;
    pthread_t other;
    if (pthread_create(&other, NULL, make_call, &second) != 0)
        abort();
    make_call(&first);
    pthread_join(other, NULL);
    const call *shown = first.status.code != MU_SUCCESS ? &first : &second;
    printf("%d %s", shown->status.code, shown->status.message);
    for (uint32_t i = 0; shown->status.code == MU_SUCCESS && i < mu_model_hidden_size(model); i++)
        printf(" %.9g", (first.output[i] + second.output[i]) / 2);
    putchar('\n');
}

static mu_status manage(mu_cluster *cluster, const char *original, char *line) {
    const char *verb = strsep(&line, " ");
    const char *name = line ? strsep(&line, "\n") : "";
    if (strcmp(verb, "unload") == 0)
        return mu_model_unload(cluster, name);
    mu_model *model = NULL;
    mu_model_options options = {.size = sizeof options, .name = name};
    mu_status status = strcmp(verb, "load") == 0
                           ? mu_model_load(cluster, original, &options, &model)
                           : mu_model_open(cluster, name, NULL, &model);
    mu_model_close(model);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    mu_cluster *cluster = NULL;
    mu_model *model = NULL;
    mu_model_options options = {.size = sizeof options,
                                .through_coordinator = strcmp(argv[2], "relayed") == 0};
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = mu_model_open(cluster, argv[1], &options, &model);
    if (status.code != MU_SUCCESS)
        printf("%d %s\n", status.code, status.message);
    char line[256];
    while (model && mu_model_hidden_size(model) <= MAX_HIDDEN && fgets(line, sizeof line, stdin)) {
        if (isdigit((unsigned char)*line)) {
            answer(model, line);
        } else {
            mu_status outcome = manage(cluster, argv[1], line);
            printf("%d %s\n", outcome.code, outcome.message);
        }
        fflush(stdout);
    }
    mu_model_close(model);
    mu_cluster_close(cluster);
    return status.code != MU_SUCCESS;
}
