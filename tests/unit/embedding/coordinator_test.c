#include "site.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

/* What the callbacks were told, in words. */
typedef struct diary {
    mu_run *run;
    char text[512];
} diary;

#define NOTE(context, ...) \
    mu_text_append(((diary *)(context))->text, sizeof((diary *)NULL)->text, __VA_ARGS__)

static void on_join(void *context, const mu_trainer_info *trainer) {
    NOTE(context, "%s joins; ", trainer->name);
}

static void on_leave(void *context, const mu_trainer_info *trainer) {
    NOTE(context, "%s leaves after %" PRIu64 "; ", trainer->name, trainer->pushes);
}

static void on_step(void *context, const mu_step_info *step) {
    NOTE(context, "step %" PRIu64 " of %" PRIu64 " samples, loss %g; ", step->step, step->samples,
         step->loss);
}

static void on_checkpoint(void *context, uint64_t step, const char *path, mu_status outcome) {
    NOTE(context, "%" PRIu64 " is in %s%s; ", step, mu_path_base(path), outcome.message);
}

static float first_weight(const site *here, uint64_t expected_step) {
    MU_SCOPED(mu_free_drop) model *copy = model_create(7);
    uint64_t step = 0;
    assert_ok(mu_run_read_weights(here->run, copy->tensors, 2, &step));
    assert_int_equal(step, expected_step);
    return copy->weight[0];
}

TEST(a_program_runs_training_and_hears_of_it) {
    mu_run_settings settings = plain_settings();
    settings.min_workers = 2;
    settings.total_steps = 1;
    diary heard = {0};
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    MU_SCOPED(learner_clear) learner b = {0};
    site_open(&here, state, &settings);
    mu_run_callbacks callbacks = {sizeof callbacks, &heard, on_join, NULL, on_step, on_checkpoint};
    assert_ok(mu_run_set_callbacks(here.run, &callbacks));

    learner_join(&a, &here, (mu_trainer_options){.name = "a"});
    assert_fails(mu_run_wait_for_trainers(here.run, 0.01), MU_DEADLINE_EXCEEDED, "1 more");
    learner_join(&b, &here, (mu_trainer_options){.name = "b"});
    assert_ok(mu_run_wait_for_trainers(here.run, PATIENCE));
    learner_pull(&a);
    learner_pull(&b);
    mu_run_progress progress = progress_of(&here);
    assert_true(progress.state == MU_RUN_RUNNING && progress.learning_rate == 1);
    assert_true(progress.connected == 2 && progress.active == 2);

    b.gradient->weight[0] = 5;
    learner_push(&b, 3);
    assert_fails(mu_run_wait_until_finished(here.run, 0), MU_DEADLINE_EXCEEDED, "a push from 'a'");
    learner_push(&a, 1);
    assert_ok(mu_run_wait_until_finished(here.run, PATIENCE));
    assert_true(first_weight(&here, 1) == -4);
    progress = progress_of(&here);
    assert_true(progress.total_samples == 4 && progress.average_loss == 2.5);
    assert_true(progress.samples_per_second > 0);
    assert_string_equal(mu_path_base(progress.last_checkpoint), "step-00000001");

    mu_trainer_info second = {.size = sizeof second};
    mu_trainer_info same = {.size = sizeof same};
    assert_ok(mu_run_get_trainer_at(here.run, 1, &second));
    assert_ok(mu_run_get_trainer(here.run, second.id, &same));
    assert_string_equal(same.name, "b");
    assert_true(same.shard == 1 && same.last_loss == 3 && same.local_step == 1);
    assert_int_equal(same.bytes_received, VALUES * sizeof(float) + sizeof(int64_t));
    assert_fails(mu_run_get_trainer_at(here.run, 2, &same), MU_NOT_FOUND, "");

    callbacks.on_leave = on_leave;
    assert_ok(mu_run_set_callbacks(here.run, &callbacks));
    mu_coordinator_stop(here.coordinator);
    assert_string_equal(heard.text, "a joins; b joins; step 1 of 4 samples, loss 2.5; 1 is in "
                                    "step-00000001; a leaves after 1; b leaves after 1; ");
    assert_true(first_weight(&here, 1) == -4);
    assert_fails(mu_run_save(here.run), MU_UNAVAILABLE, "");
}

static void finish_at_once(void *context, const mu_step_info *step) {
    (void)step;
    NOTE(context, "%d", mu_run_finish(((diary *)context)->run).code);
}

TEST(a_callback_may_steer_its_run) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    site_open(&here, state, &settings);
    diary heard = {here.run, ""};
    mu_run_callbacks callbacks = {sizeof callbacks, &heard, .on_step = finish_at_once};
    assert_ok(mu_run_set_callbacks(here.run, &callbacks));
    learner_join(&a, &here, (mu_trainer_options){0});
    learner_pull(&a);
    learner_push(&a, 1);
    assert_ok(mu_run_wait_until_finished(here.run, PATIENCE));
    assert_ok(mu_run_set_callbacks(here.run, NULL));
    assert_string_equal(heard.text, "0");
}

TEST(a_run_is_started_paused_saved_and_taken_back) {
    mu_run_settings settings = plain_settings();
    settings.manual_start = true;
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    site_open(&here, state, &settings);
    learner_join(&a, &here, (mu_trainer_options){0});
    assert_int_equal(progress_of(&here).state, MU_RUN_WAITING);
    assert_ok(mu_run_start(here.run));
    learner_pull(&a);
    assert_ok(mu_run_pause(here.run));
    learner_push(&a, 1);
    assert_true(progress_of(&here).state == MU_RUN_PAUSED && first_weight(&here, 0) == 0);
    assert_ok(mu_run_resume(here.run));
    learner_pull(&a);
    assert_ok(mu_run_save(here.run));
    mu_run_progress saved = progress_of(&here);

    learner_push(&a, 1);
    learner_pull(&a);
    assert_true(a.model->weight[VALUES - 1] == -2);
    assert_fails(mu_run_load(here.run, "step-9"), MU_NOT_FOUND, "step-9");
    assert_ok(mu_run_load(here.run, saved.last_checkpoint));
    learner_pull(&a);
    assert_true(a.task.step == 1 && a.model->weight[VALUES - 1] == -1);
    assert_ok(mu_run_delete(here.run));
    assert_fails(mu_trainer_pull(a.trainer, &a.task), MU_NOT_FOUND, "deleted");
    assert_false(mu_path_exists(saved.last_checkpoint));
}

static void *serve(void *coordinator) {
    return mu_failed(mu_coordinator_run(coordinator)) ? NULL : coordinator;
}

TEST(a_blocking_run_returns_when_another_thread_stops_it) {
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(learner_clear) learner a = {0};
    mu_run_settings settings = plain_settings();
    site_create(&here, state);
    assert_false(mu_coordinator_is_running(here.coordinator));
    assert_ok(mu_run_create(here.coordinator, &settings, NULL, 0, &here.run));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, serve, here.coordinator), 0);
    learner_join(&a, &here, (mu_trainer_options){0});
    learner_pull(&a);
    assert_true(first_weight(&here, 0) == 7);
    assert_true(mu_coordinator_is_running(here.coordinator));
    assert_fails(mu_coordinator_start(here.coordinator), MU_FAILED_PRECONDITION, "running");

    void *returned = NULL;
    mu_coordinator_stop(here.coordinator);
    pthread_join(thread, &returned);
    assert_non_null(returned);
    assert_false(mu_coordinator_is_running(here.coordinator));
}

static bool file_has(const mu_path *path, const char *words) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    assert_ok(mu_file_read_text(path->text, MU_MIB, &text));
    return strstr(text, words) != NULL;
}

TEST(the_log_changes_its_file_and_level) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    site_open(&here, state, &settings);
    mu_path other = test_path(state, "other log");
    assert_ok(mu_coordinator_set_log_level(here.coordinator, MU_LOG_ERROR));
    assert_ok(mu_run_save(here.run));
    assert_ok(mu_coordinator_set_log_file(here.coordinator, other.text));
    assert_fails(mu_coordinator_set_log_file(here.coordinator, test_path(state, "no/log").text),
                 MU_NOT_FOUND, "no/log");
    assert_ok(mu_coordinator_set_log_level(here.coordinator, MU_LOG_INFO));
    assert_ok(mu_run_save(here.run));
    assert_false(file_has(&here.log, "saved"));
    assert_true(file_has(&other, "saved"));
}

TEST(bad_tensors_and_a_taken_name_are_refused) {
    mu_run_settings settings = plain_settings();
    MU_SCOPED(site_clear) site here = {0};
    MU_SCOPED(mu_free_drop) model *values = model_create(0);
    mu_tensor *tensors = values->tensors;
    mu_run *run = NULL;
    site_open(&here, state, &settings);
    assert_fails(mu_run_create(here.coordinator, &settings, tensors, 2, &run), MU_ALREADY_EXISTS,
                 "'r'");
    settings.name = "s";
    assert_fails(mu_run_create(here.coordinator, &settings, NULL, 2, &run), MU_INVALID_ARGUMENT,
                 "NULL");
    tensors[1].data = NULL;
    assert_fails(mu_run_create(here.coordinator, &settings, tensors, 2, &run), MU_INVALID_ARGUMENT,
                 "'counter'");
    assert_fails(mu_run_read_weights(here.run, tensors, 1, NULL), MU_INVALID_ARGUMENT, "'counter'");
    tensors[0].shape = NULL;
    assert_fails(mu_run_create(here.coordinator, &settings, tensors, 1, &run), MU_INVALID_ARGUMENT,
                 "NULL");
    assert_fails(mu_run_open(here.coordinator, "s", &run), MU_NOT_FOUND, "'s'");
}

int main(void) {
    mu_coordinator_prepare_process();
    const struct CMUnitTest tests[] = {
        folder_test(a_program_runs_training_and_hears_of_it),
        folder_test(a_callback_may_steer_its_run),
        folder_test(a_run_is_started_paused_saved_and_taken_back),
        folder_test(a_blocking_run_returns_when_another_thread_stops_it),
        folder_test(the_log_changes_its_file_and_level),
        folder_test(bad_tensors_and_a_taken_name_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
