#include "kernels/compute.h"

#include <math.h>
#include <string.h>

#include "kernels/wave.h"
#include "support/testing.h"
#include "trial.h"

static const mu_dtype dtypes[] = {MU_F32, MU_F16, MU_BF16};

/* Rows have the weights' type, so that bf16 reaches the kernels that need both. */
static trial_spec spec_of(uint32_t hidden, uint32_t inner, mu_dtype dtype) {
    return (trial_spec){
        .shape = {hidden, inner, MU_ALL(dtype), .activation = MU_ACTIVATION_SILU},
        .experts = 2,
        .rows = 5,
        .pairs = 9,
        .row_dtype = dtype,
        .out_dtype = MU_F32,
    };
}

TEST(sizes_around_every_boundary_agree_with_f64) {
    static const uint32_t sizes[] = {1,  2,  3,  7,  8,  9,   15,  16,  17,  31,  32,
                                     33, 47, 63, 64, 65, 255, 256, 257, 511, 512, 514};
    for (size_t type = 0; type < MU_COUNT(dtypes); type++) {
        check_spec(spec_of(1, 1, dtypes[type]));
        for (size_t i = 0; i < MU_COUNT(sizes); i++) {
            check_spec(spec_of(sizes[i], 19, dtypes[type]));
            check_spec(spec_of(35, sizes[i], dtypes[type]));
        }
    }
}

TEST(every_height_of_tile_and_group_agrees_with_f64) {
    static const size_t heights[] = {1,  2,  3,  4,  5,  6,  7,   8,   9,   12,
                                     13, 16, 17, 24, 43, 48, 127, 128, 129, 257};
    for (size_t type = 0; type < MU_COUNT(dtypes); type++) {
        for (size_t i = 0; i < MU_COUNT(heights); i++) {
            trial_spec spec = spec_of(259, 18, dtypes[type]);
            spec.experts = 1;
            spec.rows = 40;
            spec.pairs = heights[i];
            check_spec(spec);
        }
    }
}

TEST(every_mix_of_types_agrees_with_f64) {
    for (size_t mix = 0; mix < 27; mix++) {
        trial_spec spec = spec_of(75, 41, dtypes[mix % 3]);
        spec.row_dtype = dtypes[mix / 3 % 3];
        spec.out_dtype = dtypes[mix / 9];
        check_spec(spec);
        spec.weighted = true;
        check_spec(spec);
    }
}

TEST(every_activation_agrees_with_f64) {
    for (mu_activation kind = MU_ACTIVATION_SILU; kind < MU_ACTIVATIONS; kind++) {
        trial_spec spec = spec_of(40, 53, MU_F32);
        spec.shape.activation = kind;
        check_spec(spec);
    }
}

TEST(biases_and_weights_on_the_input_agree_with_f64) {
    for (size_t mix = 0; mix < 8; mix++) {
        trial_spec spec = spec_of(75, 41, MU_F16);
        spec.shape.activation = MU_ACTIVATION_CLAMPED;
        spec.shape.biased = mix & 1;
        spec.shape.weighs_input = mix & 2;
        spec.weighted = mix & 4;
        check_spec(spec);
    }
}

TEST(f32_rows_keep_their_precision_at_a_real_size) {
    trial_spec spec = spec_of(2048, 768, MU_BF16);
    spec.row_dtype = MU_F32;
    spec.experts = 1;
    spec.pairs = 2;
    check_spec(spec);
}

TEST(the_widest_experts_work) {
    trial_spec spec = spec_of(MU_MAX_WIDTH, 1, MU_BF16);
    spec.experts = 1;
    spec.pairs = 14; /* more than a wave holds in f32 */
    spec.out_dtype = MU_BF16;
    check_spec(spec);
}

TEST(a_repeated_pair_counts_each_time) {
    trial_spec spec = spec_of(33, 17, MU_F32);
    spec.rows = spec.experts = 1;
    spec.weighted = true;
    check_spec(spec);
}

TEST(a_row_without_a_pair_is_zero) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(mu_compute_create(1, &compute));
    static const char zeros[33 * sizeof(float)];
    for (size_t type = 0; type < MU_COUNT(dtypes); type++) {
        for (size_t pairs = 0; pairs < 2; pairs++) {
            trial_spec spec = spec_of(33, 17, MU_BF16);
            spec.weighted = true;
            spec.pairs = pairs;
            spec.out_dtype = dtypes[type];
            MU_SCOPED(trial_clear) trial sparse = trial_make(spec);
            sparse.pair_rows[0] = 0;
            MU_SCOPED(mu_free_drop) char *out = trial_run(&sparse, compute);
            size_t row_bytes = trial_out_bytes(&sparse) / spec.rows;
            for (size_t row = pairs; row < spec.rows; row++)
                assert_memory_equal(out + row * row_bytes, zeros, row_bytes);
        }
    }
}

TEST(an_empty_batch_needs_no_arrays) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(mu_compute_create(2, &compute));
    mu_batch batch = {.row_dtype = MU_F32, .out_dtype = MU_BF16, .hidden = 8, .weighted = true};
    assert_ok(mu_compute_run(compute, &batch));
    batch.weighted = false;
    batch.row_count = 3;
    assert_ok(mu_compute_run(compute, &batch));
}

TEST(more_pairs_than_a_plan_or_a_wave_holds_agree_with_f64) {
    trial_spec spec = spec_of(3, 2, MU_F32);
    spec.rows = 3000;
    spec.pairs = MU_PLAN_PAIRS + 100;
    check_spec(spec);
    spec.weighted = true;
    check_spec(spec);
}

TEST(more_experts_than_a_wave_holds_agree_with_f64) {
    trial_spec spec = spec_of(9, 5, MU_F16);
    spec.experts = 2 * (size_t)MU_WAVE_GROUPS;
    spec.rows = 200;
    spec.pairs = 1000;
    spec.weighted = true;
    check_spec(spec);
}

TEST(more_16_bit_sums_than_the_scratch_holds_agree_with_f64) {
    trial_spec spec = spec_of(1030, 2, MU_F16);
    spec.rows = 2101;
    spec.pairs = 300;
    spec.weighted = true;
    spec.out_dtype = MU_BF16;
    MU_SCOPED(trial_clear) trial tall = trial_make(spec);
    /* The rows at both ends of both halves. */
    memcpy(tall.pair_rows, (uint32_t[]){2100, 1051, 1050, 0}, 4 * sizeof(uint32_t));
    trial_check(&tall);
}

TEST(a_nan_stays_in_its_own_row) {
    for (size_t mix = 0; mix < 3 * (size_t)MU_ACTIVATIONS; mix++) {
        trial_spec spec = spec_of(37, 21, dtypes[mix % 3]);
        spec.shape.activation = (mu_activation)(mix / 3);
        spec.weighted = mix % 2;
        spec.out_dtype = spec.row_dtype;
        MU_SCOPED(trial_clear) trial poisoned = trial_make(spec);
        const mu_dtype_info *type = mu_dtype_lookup(spec.row_dtype);
        type->narrow(&(float){NAN}, (char *)poisoned.rows + 37 * type->bytes, 1);
        memcpy(poisoned.pair_rows, (uint32_t[]){0, 1, 2}, 3 * sizeof(uint32_t));
        trial_check(&poisoned);
    }
}

TEST(a_batch_leaves_nothing_behind_for_the_next) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    MU_SCOPED(trial_clear) trial odd = trial_make(spec_of(33, 17, MU_BF16));
    MU_SCOPED(trial_clear) trial nans = trial_make(spec_of(256, 256, MU_BF16));
    memset(nans.rows, 0xFF, nans.spec.rows * 256 * sizeof(uint16_t));
    for (size_t i = 0; i < isas.count; i++) {
        MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
        assert_ok(mu_compute_create_for(isas.items[i], 1, &compute));
        MU_SCOPED(mu_free_drop) void *before = trial_run(&odd, compute);
        free(trial_run(&nans, compute));
        MU_SCOPED(mu_free_drop) void *after = trial_run(&odd, compute);
        assert_memory_equal(before, after, trial_out_bytes(&odd));
    }
}

static void *run_with(const trial *self, const char *isa, uint32_t threads) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(mu_compute_create_for(isa, threads, &compute));
    return trial_run(self, compute);
}

TEST(the_bits_do_not_depend_on_the_threads) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    trial_spec spec = spec_of(1100, 70, MU_BF16);
    spec.experts = 5;
    spec.pairs = 50;
    spec.weighted = true;
    MU_SCOPED(trial_clear) trial shared = trial_make(spec);
    trial_check(&shared);
    for (size_t i = 0; i < isas.count; i++) {
        MU_SCOPED(mu_free_drop) void *alone = run_with(&shared, isas.items[i], 1);
        for (uint32_t threads = 2; threads <= 4; threads++) {
            MU_SCOPED(mu_free_drop) void *together = run_with(&shared, isas.items[i], threads);
            assert_memory_equal(alone, together, trial_out_bytes(&shared));
        }
    }
}

TEST(a_lone_row_gets_the_bits_that_it_gets_among_others) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    assert_ok(mu_compute_list_isas(&isas));
    for (size_t type = 0; type < MU_COUNT(dtypes); type++) {
        trial_spec spec = spec_of(5 * MU_SLICE + 3, MU_PANEL + 1, dtypes[type]);
        spec.experts = 1;
        MU_SCOPED(trial_clear) trial crowd = trial_make(spec);
        trial lone = crowd;
        lone.spec.pairs = 1;
        for (size_t i = 0; i < isas.count; i++) {
            MU_SCOPED(mu_free_drop) void *among = run_with(&crowd, isas.items[i], 1);
            MU_SCOPED(mu_free_drop) void *alone = run_with(&lone, isas.items[i], 1);
            assert_memory_equal(alone, among, trial_out_bytes(&lone));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_around_every_boundary_agree_with_f64),
        cmocka_unit_test(every_height_of_tile_and_group_agrees_with_f64),
        cmocka_unit_test(every_mix_of_types_agrees_with_f64),
        cmocka_unit_test(every_activation_agrees_with_f64),
        cmocka_unit_test(biases_and_weights_on_the_input_agree_with_f64),
        cmocka_unit_test(f32_rows_keep_their_precision_at_a_real_size),
        cmocka_unit_test(the_widest_experts_work),
        cmocka_unit_test(a_repeated_pair_counts_each_time),
        cmocka_unit_test(a_row_without_a_pair_is_zero),
        cmocka_unit_test(an_empty_batch_needs_no_arrays),
        cmocka_unit_test(more_pairs_than_a_plan_or_a_wave_holds_agree_with_f64),
        cmocka_unit_test(more_experts_than_a_wave_holds_agree_with_f64),
        cmocka_unit_test(more_16_bit_sums_than_the_scratch_holds_agree_with_f64),
        cmocka_unit_test(a_nan_stays_in_its_own_row),
        cmocka_unit_test(a_batch_leaves_nothing_behind_for_the_next),
        cmocka_unit_test(the_bits_do_not_depend_on_the_threads),
        cmocka_unit_test(a_lone_row_gets_the_bits_that_it_gets_among_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
