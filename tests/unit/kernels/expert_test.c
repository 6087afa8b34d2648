#include "kernels/compute.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/arena.h"
#include "support/testing.h"

/* Fails once it has counted down `*context` reads. */
static mu_status read_until_failure(void *context, mu_projection projection, uint32_t first_row,
                                    uint32_t row_count, void *out) {
    (void)projection;
    (void)first_row;
    (void)row_count;
    (void)out;
    size_t *reads_left = context;
    return (*reads_left)-- > 0 ? MU_OK : MU_ERROR(MU_DATA_LOSS, "the file ends early");
}

TEST(a_source_that_fails_at_any_read_gives_its_error) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    MU_SCOPED(mu_expert_drop) mu_expert *expert = NULL;
    assert_ok(mu_compute_create(1, &compute));
    mu_expert_shape shape = {300, 200, MU_ALL(MU_F32), .activation = MU_ACTIVATION_SILU};
    size_t reads_left = SIZE_MAX;
    assert_ok(mu_expert_create(
        compute, &shape, (mu_expert_source){read_until_failure, .context = &reads_left}, &expert));
    size_t reads = SIZE_MAX - reads_left;
    assert_true(reads > MU_PROJECTIONS);

    for (size_t good = 0; good < reads; good++) {
        mu_expert *failed = NULL;
        reads_left = good;
        assert_fails(mu_expert_create(
                         compute, &shape,
                         (mu_expert_source){read_until_failure, .context = &reads_left}, &failed),
                     MU_DATA_LOSS, "the file ends early");
        assert_null(failed);
    }
}

TEST(an_impossible_shape_is_refused) {
    static const struct {
        mu_expert_shape shape;
        const char *words;
    } cases[] = {
        {{0, 8, MU_ALL(MU_F32), .activation = MU_ACTIVATION_SILU}, "hidden size 0"},
        {{8, MU_MAX_WIDTH + 1, MU_ALL(MU_F32), .activation = MU_ACTIVATION_SILU},
         "inner size 131073"},
        {{8, 8, MU_ALL(MU_DTYPE_NONE), .activation = MU_ACTIVATION_SILU}, "unknown type"},
        {{8, 8, MU_ALL(MU_FORMATS), .activation = MU_ACTIVATION_SILU}, "unknown type"},
        {{256, 96, MU_ALL(MU_Q4_K), .activation = MU_ACTIVATION_SILU},
         "96 weights are not whole blocks of q4_k"},
        {{8, 8, MU_ALL(MU_F32), .activation = MU_ACTIVATIONS}, "unknown activation"},
    };
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    assert_ok(mu_compute_create(1, &compute));
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_expert *expert = NULL;
        assert_fails(mu_expert_create(
                         compute, &cases[i].shape,
                         (mu_expert_source){read_until_failure, .context = &(size_t){0}}, &expert),
                     MU_INVALID_ARGUMENT, cases[i].words);
    }
}

TEST(an_expert_takes_little_more_than_its_stored_bytes) {
    static const uint32_t sizes[][2] = {{8, 2}, {2048, 2}, {64, 24}, {1000, 50}, {1024, 512}};
    for (size_t i = 0; i < MU_COUNT(sizes); i++) {
        for (mu_dtype dtype = MU_F32; dtype <= MU_BF16; dtype++) {
            mu_expert_shape shape = {sizes[i][0], sizes[i][1], MU_ALL(dtype),
                                     .activation = MU_ACTIVATION_SILU};
            uint64_t stored = mu_expert_stored_bytes(&shape);
            assert_in_range(mu_expert_bytes(&shape), stored, stored + stored / 32 + 256);
        }
    }
}

TEST(a_quantized_expert_takes_at_most_a_twentieth_more) {
    for (mu_format format = MU_Q8_0; format < MU_FORMATS; format++) {
        mu_expert_shape shape = {2048, 768, MU_ALL(format), .activation = MU_ACTIVATION_SILU};
        uint64_t stored = mu_expert_stored_bytes(&shape);
        assert_in_range(mu_expert_bytes(&shape), stored, stored + stored / 20);
    }
}

static size_t count_mappings(void) {
    FILE *file = fopen("/proc/self/maps", "r");
    assert_non_null(file);
    size_t lines = 0;
    for (int c = 0; (c = getc(file)) != EOF;)
        lines += c == '\n';
    fclose(file);
    return lines;
}

TEST(many_blocks_share_few_mappings) {
    mu_block blocks[500];
    MU_SCOPED(mu_arena_drop) mu_arena *arena = NULL;
    assert_ok(mu_arena_create(&arena));
    size_t before = count_mappings();
    for (size_t i = 0; i < MU_COUNT(blocks); i++)
        assert_ok(mu_arena_take(arena, 3 * MU_MIB + 1, &blocks[i]));
    assert_in_range(count_mappings(), before, before + MU_COUNT(blocks) / 4);
    for (size_t i = 0; i < MU_COUNT(blocks); i++)
        mu_block_release(&blocks[i]);
}

TEST(a_block_outlives_its_arena_and_its_neighbours) {
    mu_block blocks[3];
    mu_arena *arena = NULL;
    assert_ok(mu_arena_create(&arena));
    for (size_t i = 0; i < MU_COUNT(blocks); i++) {
        assert_ok(mu_arena_take(arena, 3 * MU_MIB, &blocks[i]));
        memset(blocks[i].data, (int)i, blocks[i].size);
    }
    unsigned char *released = blocks[0].data;
    mu_arena_destroy(arena);
    mu_block_release(&blocks[0]);
    mu_block_release(&blocks[2]);
    assert_int_equal(msync(released, 1, MS_ASYNC), -1); /* no longer mapped */
    assert_int_equal(blocks[1].data[0], 1);
    assert_int_equal(blocks[1].data[blocks[1].size - 1], 1);
    mu_block_release(&blocks[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_source_that_fails_at_any_read_gives_its_error),
        cmocka_unit_test(an_impossible_shape_is_refused),
        cmocka_unit_test(an_expert_takes_little_more_than_its_stored_bytes),
        cmocka_unit_test(a_quantized_expert_takes_at_most_a_twentieth_more),
        cmocka_unit_test(many_blocks_share_few_mappings),
        cmocka_unit_test(a_block_outlives_its_arena_and_its_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
