#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/training/step.h"
#include "kernels/compute.h"

enum {
    VALUES = MU_PART_VALUES + 1029, /* two parts, and a tail that fills no vector */
    PUSHES = 3,
};

typedef struct model {
    float weight[VALUES];
    int64_t counter[2];
    double statistic;
} model;

typedef struct rig {
    mu_run_settings settings;
    mu_push_room room;
    mu_layout layout;
    mu_training_state state;
    mu_stepper *stepper;
    model scratch;
} rig;

static void rig_destroy(rig *self) {
    mu_stepper_drop(&self->stepper);
    mu_training_state_clear(&self->state);
    mu_layout_clear(&self->layout);
    free(self);
}

MU_DEFINE_DROP(rig, rig_destroy);

#define ARRAYS(values) ((void *[]){(values)->weight, (values)->counter, &(values)->statistic})

static void draw(uint64_t seed, model *out) {
    for (size_t i = 0; i < VALUES; i++)
        out->weight[i] = (float)((int)(test_random(&seed) % 2001) - 1000) / 1000;
}

static rig *make_rig(mu_run_settings settings, uint32_t threads, const char *folder,
                     uint64_t memory) {
    rig *self = NULL;
    assert_ok(MU_NEW(self));
    self->settings = settings;
    self->room = (mu_push_room){.folder = folder, .limit = memory};
    const mu_tensor tensors[] = {
        {"weight", MU_F32, 1, .shape = (uint64_t[]){VALUES}},
        {"counter", MU_I64, 1, .shape = (uint64_t[]){2}},
        {"statistic", MU_F64, .buffer = true},
    };
    for (size_t i = 0; i < MU_COUNT(tensors); i++)
        assert_ok(mu_layout_add(&self->layout, &tensors[i]));
    draw(0, &self->scratch);
    assert_ok(mu_parts_pack(&self->layout, ARRAYS(&self->scratch), &self->state.weights));
    assert_ok(mu_stepper_create(&self->layout, &self->settings, threads, &self->stepper));
    return self;
}

/* Of the scratch model. Top-k keeps about a tenth. */
static mu_push *make_push(rig *self, mu_compression compression) {
    static float encoded[2 * MU_PART_VALUES];
    MU_SCOPED(mu_parts_clear) mu_parts parts = {0};
    mu_push *push = NULL;
    assert_ok(mu_parts_pack(&self->layout, ARRAYS(&self->scratch), &parts));
    assert_ok(mu_push_create(&self->layout, compression, &self->room, &push));
    for (size_t part = 0; part < parts.count; part++) {
        mu_blob **blob = &parts.blobs[part];
        if (part < mu_layout_parameter_parts(&self->layout)) {
            size_t size = mu_gradient_encode(compression, mu_blob_data(*blob),
                                             mu_blob_size(*blob) / sizeof(float),
                                             &(mu_cut){0.9F, 0}, encoded);
            mu_blob_drop(blob);
            assert_ok(mu_blob_copy(encoded, size, blob));
        }
        assert_ok(mu_push_add(push, *blob));
    }
    assert_true(mu_push_is_whole(push));
    return push;
}

/* Takes the pushes, whose samples are 1, 2, 3 and so on. */
static void apply(rig *self, mu_push **pushes, size_t count) {
    mu_weighted_push weighted[PUSHES] = {0};
    for (size_t i = 0; i < count; i++)
        weighted[i] = (mu_weighted_push){pushes[i], i + 1};
    assert_ok(mu_stepper_apply(self->stepper, weighted, count, &self->state));
    for (size_t i = 0; i < count; i++)
        mu_push_destroy(pushes[i]);
    assert_int_equal(self->room.used, 0);
}

/* A lone push, and then steps that mix every compression. */
static void train(rig *self) {
    uint64_t seed = 0;
    for (size_t count = 1; count <= PUSHES; count++) {
        mu_push *pushes[PUSHES];
        for (size_t i = 0; i < count; i++, seed++) {
            draw(seed + 1, &self->scratch);
            pushes[i] = make_push(self, (mu_compression)(seed % (MU_COMPRESS_TOPK + 1)));
        }
        apply(self, pushes, count);
    }
}

static bool are_same(const mu_parts *a, const mu_parts *b) {
    for (size_t i = 0; i < a->count; i++)
        if (memcmp(a->blobs[i]->data, b->blobs[i]->data, a->blobs[i]->size) != 0)
            return false;
    return a->count == b->count;
}

static const mu_run_settings optimizers[] = {
    {.optimizer = MU_ADAMW, .learning_rate = 0.1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8},
    {.optimizer = MU_SGD, .learning_rate = 0.1, .momentum = 0.9, .clip_norm = 7},
    {.optimizer = MU_FEDAVG, .learning_rate = 1, .deltas = true, .weight_decay = 0.01},
};

TEST(the_bits_depend_on_neither_kernels_nor_threads_nor_the_disk) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    for (size_t i = 0; i < MU_COUNT(optimizers); i++) {
        setenv("MUSTER_ISA", "reference", 1);
        MU_SCOPED(rig_drop) rig *expected = make_rig(optimizers[i], 1, NULL, UINT64_MAX);
        train(expected);
        for (size_t isa = 0; isa < isas.count; isa++) {
            setenv("MUSTER_ISA", isas.items[isa], 1);
            uint64_t memory = isa == 0 ? MU_PART_BYTES / 2 : UINT64_MAX;
            MU_SCOPED(rig_drop)
            rig *actual = make_rig(optimizers[i], 3, test_folder(state), memory);
            train(actual);
            assert_true(are_same(&expected->state.weights, &actual->state.weights));
            for (size_t moment = 0; moment < MU_MOMENTS; moment++)
                assert_true(
                    are_same(&expected->state.moments[moment], &actual->state.moments[moment]));
        }
    }
    unsetenv("MUSTER_ISA");
}

TEST(a_snapshot_outlasts_steps_that_would_write_in_place) {
    MU_SCOPED(rig_drop) rig *untouched = make_rig(optimizers[0], 1, NULL, UINT64_MAX);
    MU_SCOPED(rig_drop) rig *self = make_rig(optimizers[0], 2, NULL, UINT64_MAX);
    MU_SCOPED(mu_training_state_clear) mu_training_state snapshot = {0};
    assert_ok(mu_training_state_share(&self->state, &snapshot));
    train(self);
    assert_true(are_same(&snapshot.weights, &untouched->state.weights));
    assert_false(are_same(&snapshot.weights, &self->state.weights));

    const mu_blob *unshared = self->state.weights.blobs[0];
    apply(self, (mu_push *[]){make_push(self, MU_COMPRESS_NONE)}, 1);
    assert_ptr_equal(self->state.weights.blobs[0], unshared);
}

TEST(buffers_are_averaged_exactly_in_their_own_types) {
    MU_SCOPED(rig_drop) rig *self = make_rig(optimizers[0], 1, test_folder(state), 0);
    model *values = &self->scratch;
    mu_push *pushes[2];
    for (int i = 0; i < 2; i++) {
        values->counter[0] = INT64_MAX - (i ? 0 : 3);
        values->counter[1] = -i;
        values->statistic = i ? 1 + 0x3p-40 : 1;
        pushes[i] = make_push(self, MU_COMPRESS_INT8);
    }
    apply(self, pushes, 2);
    mu_layout_unpack(&self->layout, 2, self->state.weights.blobs[2]->data, ARRAYS(values));
    assert_int_equal(values->counter[0], INT64_MAX - 1);
    assert_int_equal(values->counter[1], -1);
    assert_true(values->statistic == 1 + 0x2p-40);
    assert_int_equal(self->state.samples, 3);
}

TEST(a_push_that_can_wait_nowhere_is_refused) {
    mu_path missing = test_path(state, "missing");
    MU_SCOPED(rig_drop) rig *self = make_rig(optimizers[0], 1, missing.text, 0);
    MU_SCOPED(mu_push_drop) mu_push *push = NULL;
    assert_ok(mu_push_create(&self->layout, MU_COMPRESS_NONE, &self->room, &push));
    assert_fails(mu_push_add(push, self->state.weights.blobs[0]), MU_NOT_FOUND, missing.text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(the_bits_depend_on_neither_kernels_nor_threads_nor_the_disk),
        cmocka_unit_test(a_snapshot_outlasts_steps_that_would_write_in_place),
        folder_test(buffers_are_averaged_exactly_in_their_own_types),
        folder_test(a_push_that_can_wait_nowhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
