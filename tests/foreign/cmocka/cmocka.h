/* As much of cmocka as the kernels' tests use, since a cross compiler comes with no build of it.
 * The first failure ends the program. */
#ifndef MU_TESTS_FOREIGN_CMOCKA_H
#define MU_TESTS_FOREIGN_CMOCKA_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
};

#define cmocka_unit_test(test) \
    { #test, test }

#define print_error(...) fprintf(stderr, __VA_ARGS__)
/* NOLINTNEXTLINE(bugprone-reserved-identifier): cmocka's name. */
#define _fail(file, line) (print_error("failed at %s:%d\n", file, line), exit(1))
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s", #condition))
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_in_range(value, least, most) assert_true((least) <= (value) && (value) <= (most))
#define assert_string_equal(a, b) assert_true(strcmp(a, b) == 0)
#define assert_memory_equal(a, b, size) assert_true(memcmp(a, b, size) == 0)

static inline int run_tests(const struct CMUnitTest *tests, size_t count, int (*setup)(void **)) {
    void *state = NULL;
    assert_true(!setup || setup(&state) == 0);
    for (size_t i = 0; i < count; i++) {
        print_error("%s\n", tests[i].name);
        tests[i].run(&state);
    }
    return 0;
}

#define cmocka_run_group_tests(tests, setup, teardown) \
    run_tests(tests, sizeof(tests) / sizeof *(tests), setup)

#endif
