/* One run: what ties its rules to its seats, its threads and the clock. All of this is for the bulk
 * thread, but for what says otherwise. */
#ifndef MU_COORDINATOR_TRAINING_RUN_H
#define MU_COORDINATOR_TRAINING_RUN_H

#include "coordinator/training/checkpoint.h"
#include "coordinator/training/course.h"
#include "coordinator/training/optimizer.h"
#include "coordinator/training/runs.h"
#include "coordinator/training/seat.h"
#include "coordinator/training/step.h"
#include "coordinator/training/tally.h"

/* A push that counts, with what it came with. */
typedef struct mu_counted_push {
    mu_ballot ballot;
    mu_pb_push_header *header;
    mu_push *push;
} mu_counted_push;

void mu_counted_push_destroy(mu_counted_push *counted);
MU_DEFINE_DROP(mu_counted_push, mu_counted_push_destroy);

/* Writes checkpoints: one at a time, with the newest that was asked for meanwhile next. */
typedef struct mu_keeper {
    mu_runner *disk;
    mu_chore chore;
    mu_training_state writing, next;
    mu_status taken; /* whether `next` is whole */
    mu_path written; /* the chore's */
    uint64_t asked;  /* requests so far, of which the next four are numbers too */
    uint64_t in_next, in_writing, answered;
    uint64_t first;    /* for the weights that a trainer gave, or 0 */
    mu_status outcome; /* of the one answered */
    bool dirty;        /* the state has changed since its last snapshot, or that was not written */
    mu_path last;
    mu_status skipped; /* why the run did not start from its newest checkpoint */
} mu_keeper;

struct mu_run {
    /* For any thread. */
    mu_runs *runs;
    const mu_log *log;
    atomic_size_t holders;
    pthread_mutex_t control; /* held to change what its record says */
    uint32_t started_with;   /* likewise: the trainers with which an admin started it, or 0 */
    mu_pb_run_settings *wire_settings;
    mu_run_settings settings; /* borrows from those */
    mu_path folder, checkpoints;
    int claim; /* on the latter */

    mu_list link;
    bool listed;
    mu_status closing;  /* why it serves no more */
    bool settled_down;  /* since then: it has no seat, step or checkpoint left */
    mu_timer timer;     /* has a function while the run is active */
    mu_time next_death; /* of a trainer, if it stays silent */
    mu_course course;
    bool held;        /* for a load: no step begins */
    unsigned readers; /* who wait to share the weights; likewise */
    bool last_asked;  /* for the checkpoint that it ends or stops with */
    mu_status step_problem, port_problem;

    mu_layout layout;
    mu_training_state state; /* the compute thread's while the course is stepping */
    mu_stepper *stepper;
    mu_runner *compute;
    mu_chore step;
    mu_list ballots; /* of that step */
    uint32_t stepping_trainers;
    mu_keeper keeper;

    mu_list seats;
    mu_seat *donor; /* asked for the first weights */
    mu_push_room room;
    mu_runner *intake;
    mu_server *flower;

    uint64_t samples; /* the state's, to read during a step */
    mu_time round_began;
    mu_tally last_step, evaluation;
    bool evaluation_logged;
    mu_trend trend;
    mu_curve curve;
    mu_run_state logged_state;
    mu_run_callbacks callbacks;
};

/* From any thread. Makes a run that is not open yet, with one holder, from resolved settings. */
MU_MUST_USE mu_status mu_run_allocate(mu_runs *runs, const char *id,
                                      const mu_run_settings *settings, mu_run **out);

/* From any thread. mu_run_close undoes it. */
mu_run *mu_run_hold(mu_run *run);
MU_DEFINE_DROP(mu_run, mu_run_close);

/* Adds it to the runs, unlisted, and starts its threads. Close it down after a failure too. */
MU_MUST_USE mu_status mu_run_activate(mu_run *run);

/* From a visit. Keeps the port in the settings, as they may have said 0. */
MU_MUST_USE mu_status mu_run_open_port(mu_run *run);

/* Likewise for a run that was restored, which goes on without it and tells why. */
void mu_run_reopen_port(mu_run *run);

/* Begins to close it down, with the reason that its trainers get. */
void mu_run_dismiss(mu_run *run, mu_status reason);

/* From a visit, after that: MU_NOT_YET until its threads are idle, and then ends them. */
MU_MUST_USE mu_status mu_run_deactivate(mu_run *run);

/* Fails once it has been dismissed. */
MU_MUST_USE static inline mu_status mu_run_check_open(const mu_run *run) {
    return run->closing;
}

/* RESOURCE_EXHAUSTED unless this machine could hold such a model and its optimiser. */
MU_MUST_USE mu_status mu_run_check_fit(const mu_run *run, const mu_layout *layout);

/* Takes a state, on success only, and its layout if the run has none. No step may be under way.
 * Only a run that has `restarted` waits for as many trainers as the state had. */
MU_MUST_USE mu_status mu_run_install(mu_run *run, mu_layout *layout, mu_training_state *state,
                                     bool restarted);

/* Something has changed: has the run act on it as this step of the engine ends. */
void mu_run_poke(mu_run *run);

/* From any thread. Copies a layout, with the tensors that the settings name made buffers. Clear
 * `out` after a failure too. */
MU_MUST_USE mu_status mu_layout_copy_for(const mu_run_settings *settings, const mu_layout *layout,
                                         mu_layout *out);

/* settle.c: does all that is due, and sets the timer; and drops the pushes that wait. */
void mu_run_settle(mu_run *run);
void mu_run_drop_queue(mu_run *run);

/* seat.c: ends every seat; ends the silent ones, and returns when the next may be; and ends those
 * whose tensors differ from the layout that the run now has. */
void mu_seats_end(mu_run *run, mu_status reason);
mu_time mu_seats_expire(mu_run *run, mu_time now);
void mu_seats_match(mu_run *run);

/* assign.c: answers the seats that ask, as far as the rules allow. */
void mu_seats_assign(mu_run *run);

/* keeper.c. Asking gives a number that `answered` reaches once a checkpoint of the state as it is
 * now, or of a later one, has been written or has failed. Advance it only between steps. */
uint64_t mu_keeper_ask(mu_run *run);
void mu_keeper_advance(mu_run *run);

static inline bool mu_keeper_is_idle(const mu_keeper *keeper) {
    return keeper->answered == keeper->asked;
}

/* Why the last checkpoint failed, if it did. */
MU_MUST_USE mu_status mu_run_check_saved(const mu_run *run);

/* events.c: hands an event to the callbacks. */
void mu_run_tell_trainer(mu_run *run, const mu_trainer_entry *trainer);
void mu_run_tell_step(mu_run *run, const mu_step_info *step);
void mu_run_tell_checkpoint(mu_run *run, uint64_t step, const char *path, mu_status outcome);

/* describe.c */
mu_trainer_info mu_run_trainer_info(const mu_run *run, const mu_trainer_entry *trainer);
MU_MUST_USE mu_status mu_run_describe(const mu_run *run, bool with_trainers, mu_messages *out);

/* record.c, from any thread. `state` is PAUSED, FINISHED or 0. mu_pb_drop frees `*out`, from
 * which `*settings`, resolved, borrows. */
MU_MUST_USE mu_status mu_run_record_write(const mu_run *run, mu_run_state state);
MU_MUST_USE mu_status mu_run_record_read(const char *folder, mu_pb_run_record **out,
                                         mu_run_settings *settings);
MU_MUST_USE mu_status mu_run_record_erase(const mu_run *run);

#endif
