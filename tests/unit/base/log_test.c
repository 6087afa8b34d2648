#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "support/testing.h"

TEST(a_log_writes_one_clean_line_for_each_entry_at_or_above_its_level) {
    char text[256] = "";
    mu_log_sink sink = MU_LOG_SINK;
    sink.file = fmemopen(text, sizeof text, "w");
    sink.format = MU_LOG_TEXT;
    assert_ok(mu_log_sink_set_level(&sink, MU_LOG_WARNING));
    mu_log log = {&sink, "worker"};
    mu_log_write(&log, MU_LOG_INFO, "unseen");
    mu_log_write(&(mu_log){0}, MU_LOG_ERROR, "unseen");
    mu_log_write(&log, MU_LOG_WARNING, "peer %s", "a\nforged line");
    mu_log_sink_close(&sink);
    assert_string_equal(text + strlen("2031-05-04T17:00:00Z"),
                        " worker warning: peer a?forged line\n");
}

TEST(a_log_that_is_no_terminal_is_json) {
    char text[256] = "";
    mu_log_sink sink = MU_LOG_SINK;
    sink.file = fmemopen(text, sizeof text, "w");
    mu_log_write(&(mu_log){&sink, "worker"}, MU_LOG_ERROR, "%s", "\"}\n\\\xff");
    mu_log_sink_close(&sink);
    assert_string_equal(text + strlen("{'time':'2031-05-04T17:00:00Z',"),
                        "\"level\":\"error\",\"source\":\"worker\",\"message\":\"\\\"}?\\\\?\"}\n");
}

TEST(levels_are_parsed_by_name) {
    mu_log_level level = MU_LOG_DEBUG;
    assert_ok(mu_log_parse_level("error", &level));
    assert_int_equal(level, MU_LOG_ERROR);
    assert_fails(mu_log_parse_level("loud", &level), MU_INVALID_ARGUMENT, "'loud' is not debug");
}

TEST(dates_are_in_utc) {
    assert_string_equal(mu_format_date(1000000000).text, "2001-09-09T01:46:40Z");
    assert_string_equal(mu_format_date(INT64_MAX).text, "an impossible date");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_log_writes_one_clean_line_for_each_entry_at_or_above_its_level),
        cmocka_unit_test(a_log_that_is_no_terminal_is_json),
        cmocka_unit_test(levels_are_parsed_by_name),
        cmocka_unit_test(dates_are_in_utc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
