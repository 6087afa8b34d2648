#include "support/testing.h"

#include <errno.h>
#include <unistd.h>

#include <muster/coordinator.h>
#include <muster/training.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

enum {
    PATIENCE = 60
};

static const char *doomed_thread = "";

/* Takes the place of the library's, which is alone in its file. */
mu_status mu_thread_start(const char *name, void *(*run)(void *context), void *context,
                          pthread_t *out) {
    int failure =
        mu_text_equal(name, doomed_thread) ? EAGAIN : pthread_create(out, NULL, run, context);
    return failure ? MU_ERRNO(failure, "cannot start the thread %s", name) : MU_OK;
}

MU_DEFINE_DROP(mu_coordinator, mu_coordinator_destroy);
MU_DEFINE_DROP(mu_run, mu_run_close);

static mu_coordinator *start(void **state) {
    mu_path folder = test_path(state, "state");
    mu_path log = test_path(state, "log");
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = "127.0.0.1:0";
    config.state_dir = folder.text;
    config.log_file = log.text;
    mu_coordinator *coordinator = NULL;
    assert_ok(mu_coordinator_create(&config, &coordinator));
    assert_ok(mu_coordinator_start(coordinator));
    return coordinator;
}

static mu_run_settings usual_settings(void) {
    mu_run_settings settings = {.size = sizeof settings};
    mu_run_default_settings(&settings, MU_ADAMW);
    settings.name = "r";
    return settings;
}

static mu_status create_run(mu_coordinator *coordinator, mu_run_settings settings) {
    MU_SCOPED(mu_run_drop) mu_run *run = NULL;
    return mu_run_create(coordinator, &settings, NULL, 0, &run);
}

static mu_status find_run_after_a_start(void **state) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = start(state);
    MU_SCOPED(mu_run_drop) mu_run *run = NULL;
    return mu_run_open(coordinator, "r", &run);
}

TEST(text_that_a_restart_would_read_differently_is_refused) {
    MU_SCOPED(mu_coordinator_drop) mu_coordinator *coordinator = start(state);
    mu_path folder = test_path(state, "caf\xe9");
    mu_run_settings settings = usual_settings();
    settings.checkpoint_dir = folder.text;
    assert_fails(create_run(coordinator, settings), MU_INVALID_ARGUMENT, "checkpoint_dir");
    settings = usual_settings();
    settings.buffers = (const char *[]){"mask", "caf\xe9"};
    settings.buffer_count = 2;
    assert_fails(create_run(coordinator, settings), MU_INVALID_ARGUMENT, "buffers");
}

TEST(a_stored_run_that_gets_no_thread_is_left_out_and_kept) {
    mu_coordinator *first = start(state);
    assert_ok(create_run(first, usual_settings()));
    mu_coordinator_destroy(first);

    alarm(PATIENCE); /* in case the coordinator never stops */
    doomed_thread = "muster-save";
    assert_fails(find_run_after_a_start(state), MU_NOT_FOUND, "no run 'r'");
    doomed_thread = "";
    alarm(0);
    assert_ok(find_run_after_a_start(state));
}

TEST(a_folder_that_an_operator_made_among_the_runs_is_left_alone) {
    mu_path notes = test_path(state, "state/runs/r-12ab.old");
    mu_coordinator_destroy(start(state));
    assert_ok(mu_folder_create(notes.text));
    mu_coordinator_destroy(start(state));
    assert_true(mu_path_exists(notes.text));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(text_that_a_restart_would_read_differently_is_refused),
        folder_test(a_stored_run_that_gets_no_thread_is_left_out_and_kept),
        folder_test(a_folder_that_an_operator_made_among_the_runs_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
