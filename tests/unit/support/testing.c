#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

void check_status(mu_status status, mu_code code, const char *words, const char *file, int line) {
    if (status.code == code && strstr(status.message, words))
        return;
    print_error("expected code %d with \"%s\", got code %d: %s\n", code, words, status.code,
                status.message);
    _fail(file, line);
}

int make_test_folder(void **state) {
    const char *temporary = getenv("TMPDIR");
    char *path = NULL;
    assert_ok(mu_text_format(&path, "%s/muster test XXXXXX", temporary ? temporary : "/tmp"));
    *state = path;
    return mkdtemp(path) ? 0 : -1;
}

int remove_test_folder(void **state) {
    assert_ok(mu_folder_remove(*state));
    free(*state);
    return 0;
}

const char *test_folder(void **state) {
    return *state;
}

mu_path test_path(void **state, const char *name) {
    mu_path path;
    assert_ok(mu_path_format(&path, "%s/%s", test_folder(state), name));
    return path;
}

uint64_t test_random(uint64_t *seed) {
    /* SplitMix64 */
    uint64_t mixed = *seed += UINT64_C(0x9E3779B97F4A7C15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94D049BB133111EB);
    return mixed ^ mixed >> 31;
}
