#include "support/testing.h"

#include "rpc/tab.h"

TEST(a_caller_has_only_so_many_calls_and_others_have_their_own) {
    const size_t most = 20000;
    MU_SCOPED(mu_index_clear) mu_index tabs = {0};
    MU_SCOPED(mu_free_drop) mu_tab_line *lines = NULL;
    assert_ok(MU_NEW_ARRAY(lines, most + 1));
    for (size_t i = 0; i < most; i++)
        assert_ok(mu_tab_line_open(&tabs, "c-1", i % 2, 2, &lines[i]));
    assert_fails(mu_tab_line_open(&tabs, "c-1", 0, 2, &lines[most]), MU_RESOURCE_EXHAUSTED,
                 "c-1 has 20000 calls open");
    assert_ok(mu_tab_line_open(&tabs, "c-2", 0, 2, &lines[most]));
    mu_tab_line_close(&tabs, &lines[0]);
    assert_ok(mu_tab_line_open(&tabs, "c-1", 0, 2, &lines[0]));

    for (size_t i = 0; i <= most; i++)
        mu_tab_line_close(&tabs, &lines[i]);
    assert_int_equal(tabs.keys, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_caller_has_only_so_many_calls_and_others_have_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
