/* What every C test includes: cmocka, and checks on a mu_status. */
#ifndef MU_TESTING_H
#define MU_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/path.h"
#include "base/status.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* A test that gets an empty folder of its own, as test_folder(state). */
#define folder_test(name) \
    cmocka_unit_test_setup_teardown(name, make_test_folder, remove_test_folder)

#define assert_ok(status) check_status((status), MU_SUCCESS, "", __FILE__, __LINE__)

/* The status has this code, and its message contains `words`. */
#define assert_fails(status, code, words) check_status((status), code, words, __FILE__, __LINE__)

void check_status(mu_status status, mu_code code, const char *words, const char *file, int line);

int make_test_folder(void **state);
int remove_test_folder(void **state);
const char *test_folder(void **state);
mu_path test_path(void **state, const char *name);

/* The next number of a sequence that depends only on the first `*seed`. */
uint64_t test_random(uint64_t *seed);

#endif
