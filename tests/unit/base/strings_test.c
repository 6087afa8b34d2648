#include <string.h>

#include "base/memory.h"
#include "base/strings.h"
#include "support/testing.h"

#define assert_listed(strings, expected) \
    assert_string_equal(mu_format_list((strings).items, (strings).count).text, expected)

TEST(a_list_keeps_its_own_copies_in_order) {
    MU_SCOPED(mu_strings_clear) mu_strings strings = {0};
    char text[] = "a";
    assert_ok(mu_strings_add(&strings, text));
    text[0] = 'b';
    assert_ok(mu_strings_add_unique(&strings, text));
    assert_ok(mu_strings_add_unique(&strings, "a"));
    assert_ok(mu_strings_add_all(&strings, (char *[]){"a", "c"}, 2));
    assert_listed(strings, "a, b, a, c");
    mu_strings_clear(&strings);
    assert_listed(strings, "none");
}

TEST(splitting_trims_and_drops_empty_parts) {
    MU_SCOPED(mu_strings_clear) mu_strings strings = {0};
    assert_ok(mu_strings_split(&strings, ", a b ,,c\r\nd,", ",\n"));
    assert_listed(strings, "a b, c, d");
}

TEST(a_long_list_grows_and_is_shown_cut_short) {
    MU_SCOPED(mu_strings_clear) mu_strings strings = {0};
    for (int i = 0; i < 1000; i++)
        assert_ok(mu_strings_add(&strings, i == 999 ? "last" : "item"));
    assert_true(mu_strings_contain(strings.items, 1000, "last"));
    assert_false(mu_strings_contain(strings.items, 999, "last"));
    mu_list_text list = mu_format_list(strings.items, strings.count);
    assert_int_equal(strlen(list.text), sizeof list.text - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_list_keeps_its_own_copies_in_order),
        cmocka_unit_test(splitting_trims_and_drops_empty_parts),
        cmocka_unit_test(a_long_list_grows_and_is_shown_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
