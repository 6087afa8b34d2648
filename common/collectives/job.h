/* The collective engine: the rules of one job. Pieces and the time go in, and answers come out. No
 * I/O, no clock.
 *
 * A job outlives the programs that use it. Each run of them is a session, which is forming until it
 * finishes a round, and established from then on. A failure ends one session and touches no other,
 * and the next call 0 starts afresh. */
#ifndef MU_COLLECTIVES_JOB_H
#define MU_COLLECTIVES_JOB_H

#include "base/clock.h"
#include "base/list.h"
#include "collectives/budget.h"
#include "kernels/kernels.h"
#include "tensor/piece.h"

typedef struct mu_job mu_job;

typedef struct mu_job_options {
    const char *name; /* copied */
    uint32_t world_size;
    mu_time timeout;
    uint64_t first_session; /* random, so that a session's id is not used again after a restart */
    const mu_kernels *kernels; /* borrowed, as is the budget */
    mu_budget *budget;
} mu_job_options;

/* A caller that is owed an answer. It lives inside its owner. */
typedef struct mu_waiter {
    /* The answer. Whoever takes it releases the blobs, which may be NULL. */
    mu_status status;
    uint32_t rank;
    mu_position at;
    uint64_t session_id;
    mu_blob *result, *sizes, *reducers;

    /* The engine's own. */
    mu_list link;
    struct mu_job_session *session;
    struct mu_round *round; /* NULL unless its piece is counted in one */
    bool wants_result, wants_reducers;
} mu_waiter;

typedef struct mu_job_counts {
    uint64_t calls, failures, bytes_received, bytes_sent;
    mu_status last_failure;
} mu_job_counts;

/* The call that has waited longest. */
typedef struct mu_job_wait {
    uint64_t sequence;
    mu_collective_method method;
    mu_time since;
    size_t arrived;
    uint32_t ranks[MU_MAX_WORLD_SIZE]; /* those that have arrived, and then the rest */
} mu_job_wait;

MU_MUST_USE mu_status mu_job_create(const mu_job_options *options, mu_job **out);

/* No waiter may be left in it. */
void mu_job_destroy(mu_job *job);
MU_DEFINE_DROP(mu_job, mu_job_destroy);

/* What each session that begins from now on tells its ranks. Shares the blob, which may be NULL. */
void mu_job_set_reducers(mu_job *job, mu_blob *reducers);

MU_MUST_USE mu_status mu_job_check_rank(const mu_job *job, int64_t rank);

/* `waiter` is answered once, now or later, unless it is withdrawn. The piece's data is shared, and
 * may be overwritten. */
void mu_job_contribute(mu_job *job, const mu_piece *piece, mu_waiter *waiter, mu_time now);

/* For a streamed piece with no method: hears what it acknowledges, and whether it leaves. */
void mu_job_hear(mu_job *job, const mu_piece *piece, mu_time now);

/* Before its answer: the caller has gone. Its piece still counts in an established session, where
 * it may come back for the result, and not in a forming one, where the next run would inherit it.
 */
void mu_job_withdraw(mu_waiter *waiter);

/* Ends every session with `reason`. */
void mu_job_abort(mu_job *job, mu_status reason);

/* When mu_job_tick is next needed; MU_NEVER when there is no session. */
mu_time mu_job_deadline(const mu_job *job);
void mu_job_tick(mu_job *job, mu_time now);

/* After any of the above: the next waiter that has its answer, or NULL. */
mu_waiter *mu_job_next_answer(mu_job *job);

/* The caller may add to them. */
mu_job_counts *mu_job_counters(mu_job *job);

/* Whether any call is waiting. */
bool mu_job_longest_wait(const mu_job *job, mu_job_wait *out);

#endif
