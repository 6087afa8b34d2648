#include <errno.h>
#include <string.h>

#include "base/status.h"
#include "base/text.h"
#include "support/testing.h"

static mu_status count_if_passed(mu_status status, int *passed) {
    MU_TRY(status);
    ++*passed;
    return MU_OK;
}

TEST(try_returns_at_a_failure_and_only_then) {
    int passed = 0;
    assert_fails(count_if_passed(MU_ERROR(MU_ABORTED, "rank %d", 2), &passed), MU_ABORTED,
                 "rank 2");
    assert_ok(count_if_passed(MU_OK, &passed));
    assert_int_equal(passed, 1);
}

TEST(context_is_added_to_failures_only) {
    assert_fails(mu_within(MU_ERROR(MU_NOT_FOUND, "gone"), "layer %d", 3), MU_NOT_FOUND,
                 "layer 3: gone");
    assert_string_equal(mu_within(MU_OK, "layer").message, "");
}

TEST(a_message_is_printable_even_when_cut_inside_a_character) {
    assert_string_equal(MU_ERROR(MU_UNKNOWN, "a\n%s", "\x1B").message, "a??");
    mu_status status = MU_ERROR(MU_UNKNOWN, "%*s\xE2\x82\xAC", (int)sizeof status.message - 3, "");
    assert_int_equal(strlen(status.message), sizeof status.message - 1);
    assert_true(mu_text_is_printable(status.message));
}

TEST(an_errno_brings_its_code_and_its_description) {
    assert_fails(MU_ERRNO(ENOENT, "cannot read %s", "x"), MU_NOT_FOUND, "cannot read x: No such");
    assert_fails(MU_ERRNO(ENOSPC, "x"), MU_RESOURCE_EXHAUSTED, "No space");
    assert_fails(MU_ERRNO(EACCES, "x"), MU_FAILED_PRECONDITION, "Permission denied");
    assert_true(mu_failed(MU_ERRNO(0, "x")));
}

TEST(an_undefined_code_from_a_peer_is_unknown) {
    assert_int_equal(mu_code_from_wire(0), MU_SUCCESS);
    assert_int_equal(mu_code_from_wire(16), MU_UNAUTHENTICATED);
    assert_int_equal(mu_code_from_wire(17), MU_UNKNOWN);
    assert_int_equal(mu_code_from_wire(-1), MU_UNKNOWN);
}

TEST(exit_statuses_tell_failure_refusal_and_absence_apart) {
    assert_int_equal(mu_exit_status(MU_SUCCESS), 0);
    assert_int_equal(mu_exit_status(MU_NOT_FOUND), 1);
    assert_int_equal(mu_exit_status(MU_UNAUTHENTICATED), 3);
    assert_int_equal(mu_exit_status(MU_PERMISSION_DENIED), 3);
    assert_int_equal(mu_exit_status(MU_UNAVAILABLE), 4);
    assert_int_equal(mu_exit_status(MU_DEADLINE_EXCEEDED), 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(try_returns_at_a_failure_and_only_then),
        cmocka_unit_test(context_is_added_to_failures_only),
        cmocka_unit_test(a_message_is_printable_even_when_cut_inside_a_character),
        cmocka_unit_test(an_errno_brings_its_code_and_its_description),
        cmocka_unit_test(an_undefined_code_from_a_peer_is_unknown),
        cmocka_unit_test(exit_statuses_tell_failure_refusal_and_absence_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
