/* Writing a run's checkpoints from snapshots, so that its steps go on meanwhile. */
#include <inttypes.h>

#include "coordinator/training/run.h"

uint64_t mu_keeper_ask(mu_run *run) {
    mu_run_poke(run);
    return ++run->keeper.asked;
}

static void conclude(mu_run *run, uint64_t step, mu_status outcome) {
    mu_keeper *keeper = &run->keeper;
    keeper->answered = keeper->in_writing;
    keeper->outcome = mu_within(outcome, "the checkpoint of step %" PRIu64 " failed", step);
    if (mu_failed(outcome)) {
        keeper->dirty = true;
        mu_log_write(run->log, MU_LOG_ERROR, "run '%s': %s", run->settings.name,
                     keeper->outcome.message);
    } else {
        keeper->last = keeper->written;
        mu_log_write(run->log, MU_LOG_INFO, "run '%s' saved %s", run->settings.name,
                     keeper->last.text);
    }
    mu_run_tell_checkpoint(run, step, mu_failed(outcome) ? "" : keeper->last.text, keeper->outcome);
    mu_run_poke(run);
}

static mu_status write_snapshot(mu_chore *chore) {
    mu_run *run = MU_OWNER(chore, mu_run, keeper.chore);
    return mu_checkpoints_write(run->checkpoints.text, &run->layout, &run->settings,
                                &run->keeper.writing, &run->keeper.written);
}

static void on_written(mu_chore *chore, mu_status outcome) {
    mu_run *run = MU_OWNER(chore, mu_run, keeper.chore);
    uint64_t step = run->keeper.writing.step;
    mu_training_state_clear(&run->keeper.writing);
    conclude(run, step, outcome);
}

void mu_keeper_advance(mu_run *run) {
    mu_keeper *keeper = &run->keeper;
    if (keeper->in_next < keeper->asked) {
        mu_training_state_clear(&keeper->next);
        keeper->taken = mu_training_state_share(&run->state, &keeper->next);
        keeper->in_next = keeper->asked;
        keeper->dirty = false;
    }
    if (keeper->in_writing == keeper->in_next || keeper->in_writing > keeper->answered)
        return;
    keeper->in_writing = keeper->in_next;
    keeper->writing = keeper->next;
    keeper->next = (mu_training_state){0};
    keeper->chore = (mu_chore){.work = write_snapshot, .done = on_written};
    if (mu_failed(keeper->taken))
        on_written(&keeper->chore, keeper->taken);
    else
        mu_runner_submit(keeper->disk, &keeper->chore);
}

mu_status mu_run_check_saved(const mu_run *run) {
    return mu_within(run->keeper.outcome, "run '%s' is not saved", run->settings.name);
}
