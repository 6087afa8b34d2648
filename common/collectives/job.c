/* Finding the session that a piece belongs to. */
#include "collectives/job.h"

#include <inttypes.h>

#include "base/text.h"
#include "collectives/session.h"

enum {
    MAX_SESSIONS = 64
};

mu_status mu_job_create(const mu_job_options *options, mu_job **out) {
    if (options->world_size == 0 || options->world_size > MU_MAX_WORLD_SIZE)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a world size is from 1 to %d, not %u",
                        MU_MAX_WORLD_SIZE, options->world_size);
    mu_job *job = NULL;
    MU_TRY(MU_NEW(job));
    job->options = *options;
    MU_SET_TEXT(job->name, options->name);
    job->account.budget = options->budget;
    job->next_session = options->first_session | 1; /* ids stay odd, and so are never 0 */
    mu_list_init(&job->sessions);
    mu_list_init(&job->answered);
    *out = job;
    return MU_OK;
}

static mu_job_session *session_at(const mu_list *link) {
    return MU_OWNER(link, mu_job_session, link);
}

void mu_job_destroy(mu_job *job) {
    MU_LIST_EACH (at, &job->sessions)
        mu_job_session_destroy(session_at(at));
    mu_blob_release(job->reducers);
    free(job);
}

void mu_job_set_reducers(mu_job *job, mu_blob *reducers) {
    mu_blob_release(job->reducers);
    job->reducers = mu_blob_share(reducers);
}

static void sweep(mu_job_session *session) {
    if (session->phase == MU_DISSOLVED)
        mu_job_session_destroy(session);
}

/* There is at most one. */
static mu_job_session *forming_session(const mu_job *job) {
    MU_LIST_EACH (at, &job->sessions)
        if (mu_job_session_is_forming(session_at(at)))
            return session_at(at);
    return NULL;
}

static mu_job_session *session_of_client(const mu_job *job, const mu_piece *piece) {
    MU_LIST_EACH (at, &job->sessions) {
        mu_job_session *session = session_at(at);
        if (piece->session ? session->id == piece->session
                           : session->seats[piece->rank].client == piece->client)
            return session;
    }
    return NULL;
}

/* A unary call does not say whose it is. Its connection tells the survivors of one run from the
 * ranks of the next; failing that, it is the newest run's. */
static mu_job_session *session_of_call(const mu_job *job, const mu_piece *piece) {
    mu_job_session *newest = NULL;
    MU_LIST_EACH (at, &job->sessions) {
        const mu_rank_seat *seat = &session_at(at)->seats[piece->rank];
        if (piece->at.sequence > 0 && piece->connection && seat->connection == piece->connection)
            return session_at(at);
        if (!newest && !seat->client)
            newest = session_at(at);
    }
    return newest;
}

/* NULL if it needs a new one. */
static mu_job_session *route(const mu_job *job, const mu_piece *piece) {
    mu_job_session *forming = piece->session ? NULL : forming_session(job);
    if (piece->manner == MU_STREAMED) {
        mu_job_session *own = session_of_client(job, piece);
        return own ? own : forming;
    }
    mu_job_session *last = session_of_call(job, piece);
    if (!last || !mu_job_session_expects(last, piece) ||
        (forming && mu_job_session_has_finished(last, piece->at.sequence)))
        return forming;
    return last;
}

/* Forgets the oldest session in which nobody waits. That costs only its kept results: should its
 * ranks call again, it is made anew. */
static bool forget_one(mu_job *job, const mu_job_session *spared) {
    mu_job_session *oldest = NULL;
    MU_LIST_EACH (at, &job->sessions)
        if (session_at(at) != spared && mu_list_is_empty(&session_at(at)->waiters))
            oldest = session_at(at);
    if (oldest)
        mu_job_session_destroy(oldest);
    return oldest != NULL;
}

mu_status mu_job_check_rank(const mu_job *job, int64_t rank) {
    uint32_t world_size = job->options.world_size;
    if (rank < 0 || rank >= world_size)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "rank %" PRId64 " is outside job '%s', whose world size is %u", rank,
                        job->name, world_size);
    return MU_OK;
}

static mu_status check_sender(const mu_job *job, const mu_piece *piece) {
    MU_TRY(mu_job_check_rank(job, piece->rank));
    if (piece->manner == MU_STREAMED && !piece->client)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a request on a stream needs a client number");
    return MU_OK;
}

static mu_status find_session(mu_job *job, const mu_piece *piece, mu_job_session **out) {
    MU_TRY(check_sender(job, piece));
    *out = route(job, piece);
    size_t need = mu_blob_size(piece->data) + mu_round_overhead(job->options.world_size);
    while (!mu_account_has_room(&job->account, need) && forget_one(job, *out))
        continue;
    if (*out)
        return MU_OK;
    if (job->session_count == MAX_SESSIONS && !forget_one(job, NULL))
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "job '%s' has %d runs under way already", job->name,
                        MAX_SESSIONS);
    return mu_job_session_create(job, piece->session, out);
}

void mu_job_contribute(mu_job *job, const mu_piece *piece, mu_waiter *waiter, mu_time now) {
    bool streamed = piece->manner == MU_STREAMED;
    *waiter = (mu_waiter){
        .at = piece->at,
        .rank = piece->rank,
        .wants_result = !(streamed && piece->method == MU_BROADCAST && piece->root == piece->rank),
        .wants_reducers = streamed && !piece->session,
    };
    job->counts.bytes_received += mu_blob_size(piece->data);
    mu_job_session *session = NULL;
    mu_status status = find_session(job, piece, &session);
    if (mu_failed(status)) {
        mu_job_refuse(job, waiter, status);
        return;
    }
    mu_job_session_contribute(session, piece, waiter, now);
    sweep(session);
}

void mu_job_hear(mu_job *job, const mu_piece *piece, mu_time now) {
    mu_job_session *session =
        mu_failed(check_sender(job, piece)) ? NULL : session_of_client(job, piece);
    if (session) {
        mu_job_session_hear(session, piece, now);
        sweep(session);
    }
}

void mu_job_withdraw(mu_waiter *waiter) {
    mu_job_session *session = waiter->session;
    mu_job_session_withdraw(session, waiter);
    sweep(session);
}

void mu_job_abort(mu_job *job, mu_status reason) {
    MU_LIST_EACH (at, &job->sessions) {
        mu_job_session_abort(session_at(at), reason);
        mu_job_session_destroy(session_at(at));
    }
}

mu_time mu_job_deadline(const mu_job *job) {
    mu_time soonest = MU_NEVER;
    MU_LIST_EACH (at, &job->sessions) {
        mu_time deadline = mu_job_session_deadline(session_at(at));
        soonest = MU_MIN(soonest, deadline);
    }
    return soonest;
}

void mu_job_tick(mu_job *job, mu_time now) {
    MU_LIST_EACH (at, &job->sessions) {
        mu_job_session_tick(session_at(at), now);
        sweep(session_at(at));
    }
}

mu_waiter *mu_job_next_answer(mu_job *job) {
    mu_list *link = mu_list_pop(&job->answered);
    return link ? MU_OWNER(link, mu_waiter, link) : NULL;
}

mu_job_counts *mu_job_counters(mu_job *job) {
    return &job->counts;
}

bool mu_job_longest_wait(const mu_job *job, mu_job_wait *out) {
    const mu_round *longest = NULL;
    MU_LIST_EACH (at, &job->sessions) {
        const mu_round *awaited = mu_job_session_awaited(session_at(at));
        if (awaited && (!longest || awaited->since < longest->since))
            longest = awaited;
    }
    if (!longest)
        return false;
    out->sequence = longest->at.sequence;
    out->method = longest->agreed.method;
    out->since = longest->since;
    out->arrived = mu_round_list(longest, true, out->ranks);
    mu_round_list(longest, false, out->ranks + out->arrived);
    return true;
}
