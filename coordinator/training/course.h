/* The rules of a run: its lifecycle, which pushes count, and when they make a step. No I/O and no
 * clock. After any event, its owner calls mu_course_advance and acts on what it then says. */
#ifndef MU_COORDINATOR_TRAINING_COURSE_H
#define MU_COORDINATOR_TRAINING_COURSE_H

#include "base/list.h"
#include "coordinator/training/crew.h"

/* A push that counts. Lives inside its owner. */
typedef struct mu_ballot {
    mu_list link;
    uint32_t shard;
} mu_ballot;

typedef struct mu_course {
    const mu_run_settings *settings;
    mu_crew crew;

    uint64_t lineage; /* 0 until there are weights */
    uint64_t step;
    bool started, paused, stepping;
    bool ending;   /* no further step is made */
    bool finished; /* the owner sets it once it has tried to save the last */
    mu_status failure;

    uint32_t needed;  /* `min_workers`, unless it was started with fewer */
    bool released;    /* from `manual_start` */
    bool ready;       /* only an admin's word is missing, and that has no deadline */
    uint32_t regroup; /* after a restart: the trainers that it had, and waits a while for */
    mu_time deadline; /* of that, of the start, or of the round */
    bool overdue;     /* the round's has passed */

    mu_list queue; /* of ballots, in the order of arrival */
    uint32_t queued, queued_shards;
    uint16_t turns[MU_MAX_TRAINERS]; /* ballots by shard */
} mu_course;

/* Borrows the settings. Clear its crew afterwards. */
void mu_course_init(mu_course *course, const mu_run_settings *settings, mu_time now);

/* The run has weights: its first, or those of a checkpoint at which `trainers` were active. The
 * queue must be empty. */
void mu_course_begin(mu_course *course, uint64_t lineage, uint64_t step, uint32_t trainers,
                     mu_time now);

/* It needs no admin's word to start, and at most so many trainers. After a restart, this comes
 * before mu_course_begin. */
void mu_course_release(mu_course *course, uint32_t trainers);

/* An admin's orders. */
MU_MUST_USE mu_status mu_course_start(mu_course *course, mu_time now);
MU_MUST_USE mu_status mu_course_pause(mu_course *course, mu_time now);
MU_MUST_USE mu_status mu_course_resume(mu_course *course, mu_time now);
MU_MUST_USE mu_status mu_course_finish(mu_course *course, mu_time now);

/* Starts, fails or ends the run if that is due. Returns when time alone will next change it. */
mu_time mu_course_advance(mu_course *course, mu_time now);

mu_run_state mu_course_state(const mu_course *course);

/* What `trainer` shows as. */
mu_trainer_state mu_course_trainer_state(const mu_course *course, const mu_trainer_entry *trainer);

/* What the run waits for, in words; or "". */
void mu_course_describe_wait(const mu_course *course, char *out, size_t size);

/* How many pushes a step wants of each working trainer. */
typedef struct mu_share {
    uint32_t each;
    uint32_t one_more_below; /* a shard */
} mu_share;

/* Zero while it wants none. */
mu_share mu_course_share(const mu_course *course);

/* Whether `trainer` has yet to make its share. */
bool mu_course_wants(const mu_course *course, const mu_trainer_entry *trainer, mu_share share);

/* ABORTED for a push that is sound but cannot count any more. */
MU_MUST_USE mu_status mu_course_check_push(const mu_course *course, const mu_trainer_entry *trainer,
                                           const mu_pb_push_header *header);
void mu_course_enqueue(mu_course *course, mu_ballot *ballot);

/* The oldest in the queue, or NULL. */
mu_ballot *mu_course_dequeue(mu_course *course);

/* If a step is due, moves its ballots to `out` in the order of their shards, and is stepping until
 * mu_course_end_step. Returns how many trainers a restart from that step should wait for, or 0. */
uint32_t mu_course_begin_step(mu_course *course, mu_list *out);

/* One that was not made pauses the run. */
void mu_course_end_step(mu_course *course, bool made, mu_time now);

#endif
