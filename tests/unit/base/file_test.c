#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "support/testing.h"

static unsigned mode_of(void **state, const char *name) {
    struct stat info;
    assert_int_equal(stat(test_path(state, name).text, &info), 0);
    return info.st_mode & 0777;
}

static mu_status try_read(void **state, const char *name, size_t limit) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    return mu_file_read_text(test_path(state, name).text, limit, &text);
}

TEST(a_replaced_file_is_private_and_leaves_no_draft) {
    mu_path folder = test_path(state, "a/b/");
    assert_ok(mu_folder_create(folder.text));
    assert_ok(mu_file_replace(folder.text, "key", "an old and longer text"));
    assert_ok(mu_file_replace(folder.text, "key", "\xEF\xBB\xBFnew\r\n"));
    MU_SCOPED(mu_free_drop) char *text = NULL;
    assert_ok(mu_file_read_text(test_path(state, "a/b/key").text, 100, &text));
    assert_string_equal(text, "new");
    assert_int_equal(mode_of(state, "a"), 0700);
    assert_int_equal(mode_of(state, "a/b/key"), 0600);
    assert_int_equal(unlink(test_path(state, "a/b/key").text), 0);
    assert_int_equal(rmdir(folder.text), 0);
}

TEST(a_failed_replacement_leaves_no_draft) {
    assert_ok(mu_folder_create(test_path(state, "a/taken").text));
    assert_fails(mu_file_replace(test_path(state, "a").text, "taken", "x"), MU_FAILED_PRECONDITION,
                 "cannot write");
    assert_int_equal(rmdir(test_path(state, "a/taken").text), 0);
    assert_int_equal(rmdir(test_path(state, "a").text), 0);
}

TEST(text_must_be_a_regular_file_within_the_limit_and_free_of_zeros) {
    assert_ok(mu_file_replace(test_folder(state), "text", "12345"));
    assert_ok(try_read(state, "text", 5));
    assert_fails(try_read(state, "text", 4), MU_INVALID_ARGUMENT, "larger than 4 B");
    assert_int_equal(truncate(test_path(state, "text").text, 6), 0);
    assert_fails(try_read(state, "text", 9), MU_INVALID_ARGUMENT, "zero byte");
    assert_int_equal(mkfifo(test_path(state, "pipe").text, 0600), 0);
    assert_fails(try_read(state, "pipe", 9), MU_INVALID_ARGUMENT, "not a regular file");
    assert_fails(try_read(state, "absent", 9), MU_NOT_FOUND, "absent");
}

TEST(a_read_at_an_offset_is_whole_or_fails) {
    assert_ok(mu_file_replace(test_folder(state), "digits", "0123456789"));
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    assert_ok(mu_file_open(test_path(state, "digits").text, &fd, &size));
    assert_int_equal(size, 10);
    char digits[4];
    assert_ok(mu_file_read_at(fd, 6, 4, digits));
    assert_memory_equal(digits, "6789", 4);
    assert_fails(mu_file_read_at(fd, 8, 4, digits), MU_DATA_LOSS, "2 bytes early");
}

TEST(a_state_folder_has_one_owner_at_a_time) {
    mu_path folder = test_path(state, "state");
    int first = -1;
    MU_SCOPED(mu_fd_drop) int second = -1;
    assert_ok(mu_folder_claim(folder.text, &first));
    assert_fails(mu_folder_claim(folder.text, &second), MU_ALREADY_EXISTS, "another process");
    close(first);
    assert_ok(mu_folder_claim(folder.text, &second));
}

TEST(removing_a_folder_spares_what_it_links_to) {
    assert_ok(mu_folder_create(test_path(state, "doomed/inner").text));
    assert_ok(mu_folder_create(test_path(state, "kept/inner").text));
    assert_int_equal(symlink("../kept", test_path(state, "doomed/link").text), 0);
    assert_ok(mu_folder_remove(test_path(state, "doomed").text));
    assert_false(mu_path_exists(test_path(state, "doomed").text));
    assert_true(mu_path_exists(test_path(state, "kept/inner").text));
}

/* Root is held to permissions only while it lacks the capability to override them. */
static void heed_permissions(bool heeded) {
    struct __user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    assert_int_equal(syscall(SYS_capget, &self, sets), 0);
    sets[0].effective = sets[0].permitted & ~(heeded ? 1U << CAP_DAC_OVERRIDE : 0);
    assert_int_equal(syscall(SYS_capset, &self, sets), 0);
}

TEST(a_folder_is_removed_though_one_inside_it_is_read_only) {
    assert_ok(mu_folder_create(test_path(state, "doomed/locked/inner").text));
    assert_int_equal(chmod(test_path(state, "doomed/locked").text, 0555), 0);
    heed_permissions(true);
    mu_status removed = mu_folder_remove(test_path(state, "doomed").text);
    heed_permissions(false);
    assert_ok(removed);
    assert_false(mu_path_exists(test_path(state, "doomed").text));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(a_replaced_file_is_private_and_leaves_no_draft),
        folder_test(a_failed_replacement_leaves_no_draft),
        folder_test(text_must_be_a_regular_file_within_the_limit_and_free_of_zeros),
        folder_test(a_read_at_an_offset_is_whole_or_fails),
        folder_test(a_state_folder_has_one_owner_at_a_time),
        folder_test(removing_a_folder_spares_what_it_links_to),
        folder_test(a_folder_is_removed_though_one_inside_it_is_read_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
