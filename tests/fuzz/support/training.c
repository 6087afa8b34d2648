#include "support/training.h"

#include <string.h>

#include "coordinator/training/checkpoint_manifest.h"
#include "coordinator/training/settings.h"
#include "coordinator/training/step.h"
#include "support/files.h"
#include "support/input.h"

#define FOLDER "saved"

mu_run_settings settings_for(mu_optimizer optimizer) {
    mu_run_settings given = {.size = sizeof given};
    mu_run_settings settings;
    mu_run_default_settings(&given, optimizer ? optimizer : MU_ADAMW);
    given.name = "run";
    MUST(mu_settings_resolve(&given, &settings));
    return settings;
}

mu_push *open_push(const mu_layout *layout, mu_compression compression) {
    static mu_push_room room = {.folder = ".", .limit = 512};
    mu_push *push = NULL;
    MUST(mu_push_create(layout, compression, &room, &push));
    return push;
}

void take_step(const mu_layout *layout, const mu_run_settings *settings, const mu_push *push,
               mu_training_state *state) {
    MU_SCOPED(mu_stepper_drop) mu_stepper *stepper = NULL;
    const mu_weighted_push pushes[] = {{push, 1}, {push, MU_MAX_PUSH_SAMPLES}};
    MUST(mu_stepper_create(layout, settings, 1, &stepper));
    MUST(mu_stepper_apply(stepper, pushes, MU_COUNT(pushes), state));
}

mu_status train(mu_saved_run *run) {
    mu_run_settings settings = settings_for(run->optimizer);
    MU_SCOPED(mu_push_drop) mu_push *push = open_push(&run->layout, MU_COMPRESS_NONE);
    for (size_t part = 0; part < run->state.weights.count; part++)
        MU_TRY(mu_push_add(push, run->state.weights.blobs[part]));
    take_step(&run->layout, &settings, push, &run->state);
    return MU_OK;
}

static mu_path save(const mu_saved_run *run) {
    mu_run_settings settings = settings_for(run->optimizer);
    MU_SCOPED(mu_training_state_clear) mu_training_state snapshot = {0};
    mu_path path;
    renew_folder(FOLDER);
    MUST(mu_training_state_share(&run->state, &snapshot));
    MUST(mu_checkpoints_write(FOLDER, &run->layout, &settings, &snapshot, &path));
    return path;
}

mu_path write_example_run(mu_optimizer optimizer) {
    static const uint64_t shape[] = {2, 3};
    static double values[] = {1, -2, 0.5, 0, 4, 8};
    static const mu_tensor tensors[] = {
        {"2", MU_F64, 2, shape, values, false},
        {"10", MU_BF16, 1, shape, values, false},
        {"norm.running_mean", MU_F16, 1, shape, values, true},
        {"count", MU_I64, 0, NULL, values, true},
    };
    void *arrays[] = {values, values, values, values};
    MU_SCOPED(mu_saved_run_clear) mu_saved_run run = {.optimizer = optimizer};
    MUST(mu_layout_of_tensors(tensors, MU_COUNT(tensors), &run.layout));
    MUST(mu_parts_pack(&run.layout, arrays, &run.state.weights));
    MUST(train(&run));
    return save(&run);
}

static void check_same_parts(const mu_parts *a, const mu_parts *b) {
    CHECK(a->count == b->count);
    for (size_t i = 0; i < a->count; i++)
        CHECK(are_same(mu_reader_of(a->blobs[i]->data, a->blobs[i]->size),
                       mu_reader_of(b->blobs[i]->data, b->blobs[i]->size)));
}

static void check_same_weights(const mu_saved_run *a, const mu_saved_run *b) {
    MUST(mu_layout_match(&a->layout, &b->layout, NULL));
    for (size_t i = 0; i < a->layout.count; i++)
        CHECK(mu_text_equal(a->layout.slots[i].name, b->layout.slots[i].name) &&
              a->layout.slots[i].dtype == b->layout.slots[i].dtype);
    check_same_parts(&a->state.weights, &b->state.weights);
}

/* Importing makes buffers of BatchNorm's statistics, whatever a file says of them. */
static bool optimises_statistics(const mu_layout *layout, const mu_run_settings *settings) {
    for (size_t i = 0; i < layout->count; i++)
        if (!layout->slots[i].buffer && mu_is_buffer_name(settings, layout->slots[i].name))
            return true;
    return false;
}

void check_saving(const mu_saved_run *run) {
    mu_path path = save(run);
    MU_SCOPED(mu_saved_run_clear) mu_saved_run resumed = {0};
    MUST(mu_saved_run_read(path.text, &resumed));
    CHECK(resumed.state.step == run->state.step && resumed.state.samples == run->state.samples);
    check_same_weights(run, &resumed);
    for (size_t i = 0; i < MU_MOMENTS; i++)
        check_same_parts(&run->state.moments[i], &resumed.state.moments[i]);

    mu_run_settings settings = settings_for(run->optimizer);
    MU_SCOPED(mu_saved_run_clear) mu_saved_run imported = {0};
    MUST(mu_path_format(&path, "%s/" MU_MODEL_FILE, path.text));
    MUST(mu_saved_run_import(path.text, &settings, &imported));
    if (!optimises_statistics(&run->layout, &settings))
        check_same_weights(run, &imported);
}
