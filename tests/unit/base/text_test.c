#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "support/testing.h"

typedef mu_status parser(const char *text, uint64_t *out);

static uint64_t parsed(parser *parse, const char *text) {
    uint64_t value = 0;
    assert_ok(parse(text, &value));
    return value;
}

static void assert_refused(parser *parse, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = 7;
        assert_fails(parse(texts[i], &value), MU_INVALID_ARGUMENT, texts[i]);
        assert_int_equal(value, 7);
    }
}

TEST(copies_and_additions_are_cut_short_and_terminated) {
    char text[6];
    assert_true(MU_SET_TEXT(text, "12345"));
    assert_false(MU_SET_TEXT(text, "abcdef"));
    assert_string_equal(text, "abcde");
    MU_SET_TEXT(text, "ab");
    mu_text_append(text, sizeof text, "%d", 123456);
    mu_text_append(text, sizeof text, "more");
    assert_string_equal(text, "ab123");
}

TEST(a_prefix_or_suffix_may_be_empty_or_longer_than_the_text) {
    assert_true(mu_text_starts_with("abc", "ab") && mu_text_starts_with("", ""));
    assert_true(mu_text_ends_with("abc", "bc") && mu_text_ends_with("abc", ""));
    assert_false(mu_text_starts_with("ab", "abc") || mu_text_starts_with("abc", "b"));
    assert_false(mu_text_ends_with("bc", "abc") || mu_text_ends_with("abc", "b"));
}

TEST(cleaning_keeps_good_utf8_and_replaces_the_rest) {
    static const char *const cases[][2] = {
        {"a \xC3\xA9 \xE2\x82\xAC \xF0\x9F\x98\x80", "a \xC3\xA9 \xE2\x82\xAC \xF0\x9F\x98\x80"},
        {"\x1B[2J\n\x7F", "?[2J??"},  /* controls */
        {"\xC2\x9B", "??"},           /* a C1 control */
        {"\xC0\xAF", "??"},           /* an overlong form */
        {"\xED\xA0\x80", "???"},      /* a surrogate */
        {"\xF4\x90\x80\x80", "????"}, /* past the last code point */
        {"a\xE2\x82", "a??"},         /* cut short */
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        char text[32];
        MU_SET_TEXT(text, cases[i][0]);
        assert_int_equal(mu_text_is_printable(text), i == 0);
        mu_text_clean(text);
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(trimming_removes_a_byte_order_mark_and_outer_space) {
    char text[] = "\xEF\xBB\xBF \ta b\r\n";
    mu_text_trim(text);
    assert_string_equal(text, "a b");
    char blank[] = " \r\n";
    mu_text_trim(blank);
    assert_string_equal(blank, "");
}

TEST(hex_has_two_digits_a_byte) {
    char text[7];
    mu_text_hex((const uint8_t[]){0x00, 0x9F, 0xE1}, 3, text);
    assert_string_equal(text, "009fe1");
}

TEST(a_count_is_digits_and_nothing_else) {
    assert_int_equal(parsed(mu_parse_count, "010"), 10);
    assert_int_equal(parsed(mu_parse_count, "18446744073709551615"), UINT64_MAX);
    static const char *const bad[] = {"", "-1", "+1", " 1", "1.0", "0x1", "18446744073709551616"};
    assert_refused(mu_parse_count, bad, MU_COUNT(bad));
}

TEST(a_size_takes_a_binary_suffix) {
    assert_int_equal(parsed(mu_parse_bytes, "4096"), 4096);
    assert_int_equal(parsed(mu_parse_bytes, "512m"), 512 * MU_MIB);
    assert_int_equal(parsed(mu_parse_bytes, "1.5G"), 1536 * MU_MIB);
    assert_int_equal(parsed(mu_parse_bytes, "8 GiB"), 8 * MU_GIB);
    assert_int_equal(parsed(mu_parse_bytes, "2TB"), 2048 * MU_GIB);
    static const char *const bad[] = {"", "G", "-1G", "1X", "1GG", "1,5G", "1e999", "99999999T"};
    assert_refused(mu_parse_bytes, bad, MU_COUNT(bad));
}

TEST(a_duration_takes_one_unit) {
    assert_int_equal(parsed(mu_parse_duration, "90"), 90);
    assert_int_equal(parsed(mu_parse_duration, "15m"), 900);
    assert_int_equal(parsed(mu_parse_duration, "1.5h"), 5400);
    assert_int_equal(parsed(mu_parse_duration, "7d"), 604800);
    static const char *const bad[] = {"", "h", "-1s", "5ms", "1h30m", "1e30d"};
    assert_refused(mu_parse_duration, bad, MU_COUNT(bad));
}

TEST(seconds_keep_their_fraction) {
    double seconds = 0;
    assert_ok(mu_parse_seconds("0.25", &seconds));
    assert_true(seconds == 0.25);
}

TEST(a_real_number_is_finite_and_not_negative) {
    double number = 0;
    assert_ok(mu_parse_real("3e-4", &number));
    assert_true(number == 3e-4);
    assert_ok(mu_parse_real(".5", &number));
    assert_true(number == 0.5);
    static const char *const bad[] = {"", ".", "-1", "nan", "inf", "0,9", "1e999", "1e-999", "1%"};
    for (size_t i = 0; i < MU_COUNT(bad); i++)
        assert_fails(mu_parse_real(bad[i], &number), MU_INVALID_ARGUMENT, "is not a number");
}

TEST(sizes_are_shown_to_three_figures) {
    assert_string_equal(mu_format_bytes(0).text, "0 B");
    assert_string_equal(mu_format_bytes(1024).text, "1.00 KiB");
    assert_string_equal(mu_format_bytes(64 * MU_MIB).text, "64.0 MiB");
    assert_string_equal(mu_format_bytes(640 * MU_GIB).text, "640 GiB");
    assert_string_equal(mu_format_bytes(UINT64_MAX).text, "16.0 EiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_and_additions_are_cut_short_and_terminated),
        cmocka_unit_test(a_prefix_or_suffix_may_be_empty_or_longer_than_the_text),
        cmocka_unit_test(cleaning_keeps_good_utf8_and_replaces_the_rest),
        cmocka_unit_test(trimming_removes_a_byte_order_mark_and_outer_space),
        cmocka_unit_test(hex_has_two_digits_a_byte),
        cmocka_unit_test(a_count_is_digits_and_nothing_else),
        cmocka_unit_test(a_size_takes_a_binary_suffix),
        cmocka_unit_test(a_duration_takes_one_unit),
        cmocka_unit_test(seconds_keep_their_fraction),
        cmocka_unit_test(a_real_number_is_finite_and_not_negative),
        cmocka_unit_test(sizes_are_shown_to_three_figures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
