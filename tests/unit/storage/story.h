/* A series of changes to what is stored, tried against every crash and every fault in turn. */
#ifndef MU_TESTS_STORAGE_STORY_H
#define MU_TESTS_STORAGE_STORY_H

#include "storage/disk.h"
#include "support/testing.h"

/* Its folder starts empty, as version 0. */
typedef struct story {
    unsigned versions;

    /* Makes the next version, and may keep things open. After a failure it is tried again. */
    mu_status (*write)(const char *folder, unsigned version);

    /* Closes those things; may be NULL. */
    void (*close)(void);

    /* Opens a folder as a restart does, and fails unless it is one whole version. */
    mu_status (*read)(const char *folder, unsigned *version);

    bool forgetful; /* it makes no promise to keep a version */
    bool cannot_exchange;
} story;

/* Whenever it crashes, and whatever that loses, the last version that was acknowledged comes back,
 * or the one that was being written. */
void assert_outlasts_crashes(void **state, const story *tale);

/* So it does after a fault in any operation; and a second try then succeeds, and is kept. */
void assert_outlasts(void **state, const story *tale, disk_fault fault);

/* Defines three tests of a story, for STORY_TESTS to list. */
#define TEST_STORY(tale)                                  \
    TEST(tale##_outlasts_a_crash_at_any_moment) {         \
        assert_outlasts_crashes(state, &(tale));          \
    }                                                     \
    TEST(tale##_outlasts_a_failure_of_any_operation) {    \
        assert_outlasts(state, &(tale), DISK_FAILS_ONCE); \
    }                                                     \
    TEST(tale##_outlasts_a_full_disk_at_any_moment) {     \
        assert_outlasts(state, &(tale), DISK_FILLS);      \
    }                                                     \
    struct mu_swallow_semicolon

#define STORY_TESTS(tale)                                        \
    folder_test(tale##_outlasts_a_crash_at_any_moment),          \
        folder_test(tale##_outlasts_a_failure_of_any_operation), \
        folder_test(tale##_outlasts_a_full_disk_at_any_moment)

#endif
