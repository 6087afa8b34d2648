/* One run of a job: who sits in each rank's seat, and the rounds in flight. Private to this folder.
 */
#ifndef MU_COLLECTIVES_SESSION_H
#define MU_COLLECTIVES_SESSION_H

#include "collectives/job.h"
#include "collectives/round.h"
#include "trust/identity.h"

enum {
    MU_REMEMBERED_CALLS = 256
};

struct mu_job {
    mu_job_options options;
    char name[MU_NAME_SIZE];
    mu_account account;
    mu_blob *reducers;
    mu_list sessions; /* newest first */
    size_t session_count;
    uint64_t next_session;
    mu_list answered; /* of waiters */
    mu_job_counts counts;
};

typedef struct mu_rank_seat {
    bool taken, left;
    uint64_t client;        /* 0 for unary calls */
    uint64_t connection;    /* of a federated rank's latest call */
    uint64_t next_sequence; /* after the highest on that connection */
    mu_position acknowledged;
} mu_rank_seat;

typedef enum mu_phase {
    MU_FORMING,
    /* Forming, and bound to fail. It waits a moment for the ranks still to come, so that they hear
     * why: once it is gone, their call 0 would be taken for the next run's. */
    MU_SPOILT,
    MU_ESTABLISHED,
    MU_FAILED,    /* it stays, to tell those who come late */
    MU_DISSOLVED, /* the job may destroy it */
} mu_phase;

typedef struct mu_job_session {
    mu_list link;
    mu_job *job;
    uint64_t id;
    size_t cost;
    mu_blob *reducers;

    mu_phase phase;
    mu_status failure;
    mu_status departure; /* says who left first, if anyone has */
    mu_time last_active, spoilt_at;

    mu_list rounds; /* in order of position */
    size_t round_count;
    mu_list waiters;
    uint64_t highest_sequence;
    /* One more than the latest finished sequence with each remainder. */
    uint64_t finished[MU_REMEMBERED_CALLS];

    uint32_t seated, left;
    uint32_t foremost; /* the rank that has acknowledged most */
    mu_rank_seat seats[];
} mu_job_session;

/* Adds it to the job. With an `id`, it carries on a session that began elsewhere or earlier. */
MU_MUST_USE mu_status mu_job_session_create(mu_job *job, uint64_t id, mu_job_session **out);
void mu_job_session_destroy(mu_job_session *session);

static inline bool mu_job_session_is_forming(const mu_job_session *session) {
    return session->phase <= MU_SPOILT;
}

/* Whether a unary call is this session's, rather than the start of the next. */
bool mu_job_session_expects(const mu_job_session *session, const mu_piece *piece);
bool mu_job_session_has_finished(const mu_job_session *session, uint64_t sequence);

/* The first round that lacks a rank, or NULL. */
mu_round *mu_job_session_awaited(const mu_job_session *session);

/* Each is as the job's function of that name. */
void mu_job_session_contribute(mu_job_session *session, const mu_piece *piece, mu_waiter *waiter,
                               mu_time now);
void mu_job_session_hear(mu_job_session *session, const mu_piece *piece, mu_time now);
void mu_job_session_withdraw(mu_job_session *session, mu_waiter *waiter);
void mu_job_session_abort(mu_job_session *session, mu_status reason);
mu_time mu_job_session_deadline(const mu_job_session *session);
void mu_job_session_tick(mu_job_session *session, mu_time now);

/* Answers a waiter with a failure. */
void mu_job_refuse(mu_job *job, mu_waiter *waiter, mu_status failure);

#endif
