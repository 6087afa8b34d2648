/* The coordinator's AdamW step on one dense push. For each line on standard input it makes a step
 * and prints its seconds, so that adamw.py can have it take turns with PyTorch. */
#include <stdio.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "coordinator/training/step.h"

static mu_status random_parts(const mu_layout *layout, float size, mu_parts *out) {
    MU_TRY(mu_parts_pack(layout, (void *[]){NULL}, out));
    unsigned short seed[3] = {1, 2, 3};
    for (size_t part = 0; part < out->count; part++) {
        float *values = mu_blob_data(out->blobs[part]);
        for (size_t i = 0; i < out->blobs[part]->size / sizeof *values; i++)
            values[i] = size * (float)(erand48(seed) - 0.5);
    }
    return MU_OK;
}

static mu_status random_push(const mu_layout *layout, mu_push_room *room, mu_push **out) {
    MU_SCOPED(mu_parts_clear) mu_parts gradient = {0};
    MU_TRY(random_parts(layout, 0.01F, &gradient));
    MU_TRY(mu_push_create(layout, MU_COMPRESS_NONE, room, out));
    for (size_t part = 0; part < gradient.count; part++)
        MU_TRY(mu_push_add(*out, gradient.blobs[part]));
    return MU_OK;
}

static mu_status time_step(mu_stepper *stepper, const mu_push *push, bool pulled,
                           mu_training_state *state) {
    MU_SCOPED(mu_parts_clear) mu_parts snapshot = {0};
    if (pulled)
        MU_TRY(mu_parts_share(&state->weights, &snapshot));
    mu_time started = mu_now();
    MU_TRY(mu_stepper_apply(stepper, &(mu_weighted_push){push, 1}, 1, state));
    printf("%.9f\n", mu_seconds(mu_now() - started));
    fflush(stdout);
    return MU_OK;
}

static mu_status run(const char *parameters_text, const char *threads_text) {
    uint64_t parameters = 0;
    uint64_t threads = 0;
    MU_TRY(mu_parse_count(parameters_text, &parameters));
    MU_TRY(mu_parse_count(threads_text, &threads));
    const mu_run_settings settings = {.optimizer = MU_ADAMW,
                                      .learning_rate = 1e-3,
                                      .beta1 = 0.9,
                                      .beta2 = 0.999,
                                      .epsilon = 1e-8,
                                      .weight_decay = 0.01};
    mu_push_room room = {.limit = UINT64_MAX};
    MU_SCOPED(mu_layout_clear) mu_layout layout = {0};
    MU_SCOPED(mu_training_state_clear) mu_training_state state = {0};
    MU_SCOPED(mu_push_drop) mu_push *push = NULL;
    MU_SCOPED(mu_stepper_drop) mu_stepper *stepper = NULL;
    MU_TRY(mu_layout_add(&layout, &(mu_tensor){"weight", MU_F32, 1, .shape = &parameters}));
    MU_TRY(random_parts(&layout, 1, &state.weights));
    MU_TRY(random_push(&layout, &room, &push));
    MU_TRY(mu_stepper_create(&layout, &settings, (uint32_t)threads, &stepper));
    for (char line[32]; fgets(line, sizeof line, stdin);)
        MU_TRY(time_step(stepper, push, mu_text_starts_with(line, "pulled"), &state));
    return MU_OK;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Run bench/adamw.py instead.\n");
        return MU_EXIT_USAGE;
    }
    mu_process_keep_memory(); /* as the coordinator does */
    return mu_process_conclude(argv[0], run(argv[1], argv[2]));
}
