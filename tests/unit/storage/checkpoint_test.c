#include "coordinator/training/checkpoint.h"
#include "storage/story.h"

enum {
    VALUES = 100
};

/* Two are kept, so these also prune one, write one again, and go back behind two. */
static const uint64_t steps[] = {10, 20, 30, 30, 10, 11};

/* Every weight and moment is the version. */
static mu_status write_version(const char *root, unsigned version) {
    float values[VALUES];
    for (size_t i = 0; i < VALUES; i++)
        values[i] = (float)version;
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_ADAMW);
    settings.keep_checkpoints = 2;
    MU_SCOPED(mu_layout_clear) mu_layout layout = {0};
    MU_SCOPED(mu_training_state_clear) mu_training_state state = {.step = steps[version - 1]};
    MU_TRY(mu_layout_add(&layout, &(mu_tensor){"w", MU_F32, 1, .shape = (uint64_t[]){VALUES}}));
    MU_TRY(mu_parts_pack(&layout, (void *[]){values}, &state.weights));
    for (size_t i = 0; i < MU_MOMENTS; i++)
        MU_TRY(mu_parts_pack(&layout, (void *[]){values}, &state.moments[i]));
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/checkpoints", root));
    return mu_checkpoints_write(folder.text, &layout, &settings, &state, &(mu_path){0});
}

static bool is_all(const mu_parts *parts, unsigned version) {
    const float *values = mu_blob_data(parts->blobs[0]);
    for (size_t i = 0; i < VALUES; i++)
        if (values[i] != (float)version)
            return false;
    return true;
}

static mu_status read_version(const char *root, unsigned *version) {
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/checkpoints", root));
    if (!mu_checkpoints_exist(folder.text))
        return MU_OK;
    MU_SCOPED(mu_saved_run_clear) mu_saved_run saved = {0};
    mu_status skipped = MU_OK;
    MU_TRY(mu_checkpoints_read_newest(folder.text, &(mu_log){0}, &saved, &skipped));
    MU_TRY(skipped);
    const mu_training_state *state = &saved.state;
    for (*version = 1; *version <= MU_COUNT(steps); ++*version)
        if (state->step == steps[*version - 1] && is_all(&state->weights, *version) &&
            is_all(&state->moments[0], *version) && is_all(&state->moments[1], *version))
            return MU_OK;
    return MU_ERROR(MU_DATA_LOSS, "the checkpoint is none that was written");
}

static const story a_checkpoint = {MU_COUNT(steps), write_version, .read = read_version};
TEST_STORY(a_checkpoint);

static const story a_checkpoint_on_nfs = {MU_COUNT(steps), write_version, .read = read_version,
                                          .cannot_exchange = true};
TEST_STORY(a_checkpoint_on_nfs);

int main(void) {
    const struct CMUnitTest tests[] = {STORY_TESTS(a_checkpoint), STORY_TESTS(a_checkpoint_on_nfs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
