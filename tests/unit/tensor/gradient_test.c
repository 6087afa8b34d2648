#include "support/testing.h"

#include <math.h>

#include "base/memory.h"
#include "tensor/gradient.h"

enum {
    COUNT = 777 /* three blocks of int8, and a short one */
};

static float values[COUNT], decoded[COUNT], encoded[2 * COUNT];

static void draw(uint64_t seed) {
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)((int)(test_random(&seed) % 20001) - 10000) / 10000;
}

static mu_gradient encode(mu_compression compression, mu_cut cut) {
    size_t size = mu_gradient_encode(compression, values, COUNT, &cut, encoded);
    mu_gradient gradient;
    assert_ok(mu_gradient_open(compression, encoded, size, COUNT, &gradient));
    return gradient;
}

TEST(a_dense_codec_is_off_by_half_a_step_at_most) {
    static const struct {
        mu_compression compression;
        size_t bytes;
        float error;
    } codecs[] = {
        {MU_COMPRESS_NONE, COUNT * sizeof(float), 0},
        {MU_COMPRESS_FP16, COUNT * sizeof(uint16_t), 0x1p-12F},
        {MU_COMPRESS_BF16, COUNT * sizeof(uint16_t), 0x1p-9F},
        {MU_COMPRESS_INT8, COUNT + 4 * sizeof(float), 0.501F / 127},
    };
    for (size_t c = 0; c < MU_COUNT(codecs); c++) {
        draw(c);
        assert_int_equal(mu_gradient_bytes(codecs[c].compression, COUNT), codecs[c].bytes);
        mu_gradient gradient = encode(codecs[c].compression, (mu_cut){0});
        assert_ok(mu_gradient_check(&gradient, &(size_t){0}));
        mu_gradient_decode(&gradient, 0, 300, decoded);
        mu_gradient_decode(&gradient, 300, COUNT - 300, decoded + 300);
        for (size_t i = 0; i < COUNT; i++)
            assert_true(fabsf(decoded[i] - values[i]) <= codecs[c].error);
    }
}

TEST(top_k_keeps_what_is_above_the_cut_and_the_first_ties) {
    draw(0);
    values[3] = values[500] = -2;
    values[40] = 2;
    values[COUNT - 1] = 3;
    mu_gradient gradient = encode(MU_COMPRESS_TOPK, (mu_cut){2, 2});
    assert_int_equal(gradient.kept, 3);
    assert_int_equal(mu_gradient_kept_before(&gradient, 40), 1);
    mu_gradient_decode(&gradient, 0, COUNT, decoded);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(decoded[i] == (i == 3 || i == 40 || i == COUNT - 1 ? values[i] : 0));
}

TEST(a_part_of_the_wrong_size_is_refused) {
    mu_gradient gradient;
    for (mu_compression each = 0; mu_compression_name(each); each++) {
        size_t size = mu_gradient_bytes(each, COUNT);
        assert_fails(mu_gradient_open(each, encoded, size - 1, COUNT, &gradient),
                     MU_INVALID_ARGUMENT, "bytes");
        assert_fails(mu_gradient_open(each, encoded, size, COUNT - 1, &gradient),
                     MU_INVALID_ARGUMENT, "bytes");
    }
}

static void assert_flaw(const mu_gradient *gradient, size_t expected_place, const char *words) {
    size_t place = 0;
    assert_fails(mu_gradient_check(gradient, &place), MU_INVALID_ARGUMENT, words);
    assert_int_equal(place, expected_place);
}

TEST(a_flaw_is_found_with_its_place) {
    draw(0);
    mu_gradient gradient = encode(MU_COMPRESS_NONE, (mu_cut){0});
    encoded[COUNT - 1] = 0x1p60F;
    assert_flaw(&gradient, COUNT - 1, "too large");
    encoded[9] = -INFINITY;
    assert_flaw(&gradient, 9, "infinity");

    gradient = encode(MU_COMPRESS_INT8, (mu_cut){0});
    encoded[1] = NAN;
    assert_flaw(&gradient, 256, "NaN");

    struct {
        uint32_t indices[2];
        float values[2];
    } sparse = {{5, 6}, {1, NAN}};
    assert_ok(mu_gradient_open(MU_COMPRESS_TOPK, &sparse, sizeof sparse, COUNT, &gradient));
    assert_flaw(&gradient, 6, "NaN");
    sparse.indices[1] = 5;
    assert_flaw(&gradient, 5, "out of order");
    sparse.indices[1] = COUNT;
    assert_flaw(&gradient, COUNT - 1, "out of range");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dense_codec_is_off_by_half_a_step_at_most),
        cmocka_unit_test(top_k_keeps_what_is_above_the_cut_and_the_first_ties),
        cmocka_unit_test(a_part_of_the_wrong_size_is_refused),
        cmocka_unit_test(a_flaw_is_found_with_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
