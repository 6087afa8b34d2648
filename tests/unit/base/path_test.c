#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "support/testing.h"

TEST(a_path_may_be_built_from_itself_and_survives_a_failure) {
    mu_path path = {"b"};
    assert_ok(mu_path_format(&path, "a/%s/%s", path.text, path.text));
    assert_fails(mu_path_format(&path, "%*s", PATH_MAX, ""), MU_INVALID_ARGUMENT, "too long");
    assert_string_equal(path.text, "a/b/b");
}

TEST(the_base_is_what_follows_the_last_slash) {
    assert_string_equal(mu_path_base("/a/b.c"), "b.c");
    assert_string_equal(mu_path_base("b"), "b");
    assert_string_equal(mu_path_base("a/"), "");
}

TEST(within_compares_whole_names) {
    assert_true(mu_path_is_within("/models", "/models"));
    assert_true(mu_path_is_within("/models/a", "/models"));
    assert_true(mu_path_is_within("/models", "/"));
    assert_false(mu_path_is_within("/models2", "/models"));
    assert_false(mu_path_is_within("/", "/models"));
}

TEST(resolving_follows_links_and_dots) {
    assert_ok(mu_folder_create(test_path(state, "a/b").text));
    assert_int_equal(symlink("a/b", test_path(state, "link").text), 0);
    mu_path path = test_path(state, "link/./..");
    assert_ok(mu_path_resolve(path.text, &path));
    assert_string_equal(mu_path_base(path.text), "a");
    assert_true(mu_path_is_folder(test_path(state, "link").text));
    path = test_path(state, "absent");
    assert_false(mu_path_exists(path.text));
    assert_fails(mu_path_resolve(path.text, &path), MU_NOT_FOUND, "absent: No such");
}

TEST(user_folders_follow_xdg_and_then_home) {
    mu_path path;
    assert_int_equal(setenv("HOME", "/home/a b", 1), 0);
    assert_int_equal(setenv("XDG_STATE_HOME", "", 1), 0);
    assert_int_equal(setenv("XDG_CONFIG_HOME", "/settings", 1), 0);
    assert_ok(mu_path_in_user_state("worker", &path));
    assert_string_equal(path.text, "/home/a b/.local/state/muster/worker");
    assert_ok(mu_path_in_user_config("login", &path));
    assert_string_equal(path.text, "/settings/muster/login");
    assert_int_equal(unsetenv("HOME"), 0);
    assert_fails(mu_path_in_user_state("worker", &path), MU_FAILED_PRECONDITION, "neither HOME");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_may_be_built_from_itself_and_survives_a_failure),
        cmocka_unit_test(the_base_is_what_follows_the_last_slash),
        cmocka_unit_test(within_compares_whole_names),
        folder_test(resolving_follows_links_and_dots),
        folder_test(user_folders_follow_xdg_and_then_home),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
