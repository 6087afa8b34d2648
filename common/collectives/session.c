#include "collectives/session.h"

#include <inttypes.h>

#include "base/text.h"

#define SPOILT_PATIENCE MU_SECOND

/* A client resends for as long as the timeout, and its result must be here until then. */
#define TIMEOUTS_KEPT_IDLE 2
#define SHORTEST_KEPT_IDLE (10 * MU_SECOND)

enum {
    MAX_ROUNDS = 1024
};

mu_status mu_job_session_create(mu_job *job, uint64_t id, mu_job_session **out) {
    size_t size = sizeof(mu_job_session) + job->options.world_size * sizeof(mu_rank_seat);
    mu_job_session *session = mu_allocate(1, size);
    MU_TRY(mu_allocated(session));
    session->job = job;
    session->id = id ? id : (job->next_session += 2);
    session->phase = id ? MU_ESTABLISHED : MU_FORMING;
    /* Reducers come with a ticket, which nobody may get for a session of their own naming. */
    session->reducers = id ? NULL : mu_blob_share(job->reducers);
    mu_list_init(&session->rounds);
    mu_list_init(&session->waiters);
    mu_account_charge(&job->account, &session->cost, size);
    mu_list_insert_after(&job->sessions, &session->link);
    job->session_count++;
    *out = session;
    return MU_OK;
}

static void drop_round(mu_job_session *session, mu_round *round) {
    session->round_count--;
    mu_round_destroy(round);
}

static void drop_rounds(mu_job_session *session) {
    MU_LIST_EACH (at, &session->rounds)
        drop_round(session, MU_OWNER(at, mu_round, link));
}

void mu_job_session_destroy(mu_job_session *session) {
    drop_rounds(session);
    mu_list_remove(&session->link);
    session->job->session_count--;
    mu_account_charge(&session->job->account, &session->cost, 0);
    mu_blob_release(session->reducers);
    free(session);
}

static void hand_over(mu_job *job, mu_waiter *waiter) {
    mu_list_remove(&waiter->link);
    waiter->session = NULL;
    waiter->round = NULL;
    mu_list_append(&job->answered, &waiter->link);
}

void mu_job_refuse(mu_job *job, mu_waiter *waiter, mu_status failure) {
    waiter->status = failure;
    hand_over(job, waiter);
}

static void answer(const mu_job_session *session, const mu_round *round, mu_waiter *waiter) {
    waiter->session_id = session->id;
    waiter->result = waiter->wants_result ? mu_blob_share(round->result) : NULL;
    waiter->sizes = mu_blob_share(round->sizes);
    waiter->reducers = waiter->wants_reducers ? mu_blob_share(session->reducers) : NULL;
    session->job->counts.bytes_sent += mu_blob_size(waiter->result);
    hand_over(session->job, waiter);
}

static mu_status in_call(const mu_job_session *session, mu_position at, mu_status failure) {
    return mu_within(failure, "job '%s', call %" PRIu64, session->job->name, at.sequence);
}

void mu_job_session_abort(mu_job_session *session, mu_status reason) {
    session->phase = mu_job_session_is_forming(session) ? MU_DISSOLVED : MU_FAILED;
    session->failure = reason;
    MU_LIST_EACH (at, &session->waiters)
        mu_job_refuse(session->job, MU_OWNER(at, mu_waiter, link), reason);
    drop_rounds(session);
}

static void fail(mu_job_session *session, mu_status failure) {
    session->job->counts.failures++;
    session->job->counts.last_failure = failure;
    mu_job_session_abort(session, failure);
}

static void spoil(mu_job_session *session, mu_status failure, mu_time now) {
    if (!mu_job_session_is_forming(session)) {
        fail(session, failure);
        return;
    }
    if (session->phase == MU_FORMING)
        session->spoilt_at = now;
    session->phase = MU_SPOILT;
    session->failure = failure;
}

/* The last round that is not after `at`, or the list's head. */
static mu_list *place_of(const mu_job_session *session, mu_position at) {
    mu_list *link = session->rounds.previous;
    while (link != &session->rounds && mu_position_before(at, MU_OWNER(link, mu_round, link)->at))
        link = link->previous;
    return link;
}

static mu_round *find_round(const mu_job_session *session, mu_position at) {
    mu_list *link = place_of(session, at);
    if (link == &session->rounds || !mu_position_equal(MU_OWNER(link, mu_round, link)->at, at))
        return NULL;
    return MU_OWNER(link, mu_round, link);
}

mu_round *mu_job_session_awaited(const mu_job_session *session) {
    MU_LIST_EACH (at, &session->rounds)
        if (!MU_OWNER(at, mu_round, link)->finished)
            return MU_OWNER(at, mu_round, link);
    return NULL;
}

bool mu_job_session_has_finished(const mu_job_session *session, uint64_t sequence) {
    return session->finished[sequence % MU_REMEMBERED_CALLS] > sequence;
}

bool mu_job_session_expects(const mu_job_session *session, const mu_piece *piece) {
    uint64_t sequence = piece->at.sequence;
    if (session->phase == MU_FAILED)
        return sequence > 0 && sequence <= session->highest_sequence;
    if (sequence > 0 || mu_job_session_is_forming(session))
        return true;
    const mu_round *first = find_round(session, piece->at);
    if (!first) /* perhaps later calls have overtaken it */
        return !mu_job_session_has_finished(session, 0) && mu_job_session_awaited(session) &&
               session->seats[piece->rank].connection == piece->connection;
    return !first->finished ||
           (piece->manner == MU_WHOLE && !first->ranks[piece->rank].acknowledged);
}

static mu_status lost(uint32_t rank) {
    return MU_ERROR(MU_DATA_LOSS,
                    "rank %u is past this call, whose result is not here: the server was restarted "
                    "in the middle of it",
                    rank);
}

/* Frees what `rank` no longer needs, and fails if it has passed a round that awaits it. */
static mu_status acknowledge(mu_job_session *session, const mu_piece *piece) {
    bool streamed = piece->manner == MU_STREAMED;
    mu_position horizon = streamed ? piece->acknowledged : piece->at;
    mu_rank_seat *seat = &session->seats[piece->rank];
    if (streamed && mu_position_before(seat->acknowledged, horizon))
        seat->acknowledged = horizon;
    if (mu_position_before(session->seats[session->foremost].acknowledged, seat->acknowledged))
        session->foremost = piece->rank;
    MU_LIST_EACH (at, &session->rounds) {
        mu_round *round = MU_OWNER(at, mu_round, link);
        if (!piece->leaving && !mu_position_before(round->at, horizon))
            break;
        if (streamed && !round->ranks[piece->rank].arrived)
            return in_call(session, round->at,
                           piece->leaving ? session->departure : lost(piece->rank));
        if (round->finished)
            mu_round_acknowledge(round, piece->rank);
        if (round->finished && round->unacknowledged == 0)
            drop_round(session, round);
    }
    return MU_OK;
}

static mu_status open_round(mu_job_session *session, mu_position at, mu_time now, mu_round **out) {
    MU_TRY(session->departure);
    if (mu_position_before(at, session->seats[session->foremost].acknowledged))
        return lost(session->foremost);
    if (session->round_count == MAX_ROUNDS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%d calls are in flight or unacknowledged already",
                        MAX_ROUNDS);
    mu_job *job = session->job;
    MU_TRY(mu_round_create(at, job->options.world_size, &job->account, out));
    (*out)->since = now;
    mu_list_insert_after(place_of(session, at), &(*out)->link);
    session->round_count++;
    return MU_OK;
}

static mu_status finish(mu_job_session *session, mu_round *round, mu_time now) {
    MU_TRY(mu_round_finish(round, session->job->options.kernels));
    session->phase = MU_ESTABLISHED;
    session->job->counts.calls += round->at.part == 0;
    uint64_t *remembered = &session->finished[round->at.sequence % MU_REMEMBERED_CALLS];
    *remembered = MU_MAX(*remembered, round->at.sequence + 1);
    MU_LIST_EACH (at, &session->waiters)
        if (MU_OWNER(at, mu_waiter, link)->round == round)
            answer(session, round, MU_OWNER(at, mu_waiter, link));
    /* A slow link is not a missing rank: the next round's wait starts when this one's ends. */
    mu_round *next = mu_job_session_awaited(session);
    if (next && mu_position_before(round->at, next->at))
        next->since = now;
    if (round->unacknowledged == 0)
        drop_round(session, round);
    return MU_OK;
}

static mu_status count_piece(mu_job_session *session, const mu_piece *piece, mu_waiter *waiter,
                             mu_time now) {
    mu_round *round = find_round(session, piece->at);
    if (!round)
        MU_TRY(open_round(session, piece->at, now, &round));
    mu_status status = mu_round_add(round, piece);
    if (round->arrived == 0)
        drop_round(session, round);
    MU_TRY(status);
    waiter->round = round;
    if (round->arrived < round->world_size || session->phase == MU_SPOILT)
        return MU_OK;
    return finish(session, round, now);
}

static bool has_seat(const mu_job_session *session, const mu_piece *piece) {
    const mu_rank_seat *seat = &session->seats[piece->rank];
    return !seat->taken || seat->client == piece->client;
}

static mu_status seat_is_taken(const mu_piece *piece) {
    return MU_ERROR(MU_ABORTED, "two clients claim rank %u", piece->rank);
}

/* Takes back, and fails, what `rank` has sent from call `first` on. */
static void expel(mu_job_session *session, uint32_t rank, uint64_t first, mu_status reason) {
    MU_LIST_EACH (at, &session->waiters) {
        mu_waiter *waiter = MU_OWNER(at, mu_waiter, link);
        if (waiter->rank == rank && waiter->at.sequence >= first) {
            mu_job_session_withdraw(session, waiter);
            mu_job_refuse(session->job, waiter, in_call(session, waiter->at, reason));
        }
    }
}

/* After a restart, a process left over from one run may call before the next begins, or during it.
 * Its connection and its call's number give it away. */
static mu_status left_over(uint32_t rank) {
    return MU_ERROR(MU_ABORTED, "rank %u has been started again, and this call is from before",
                    rank);
}

static bool has_new_connection(const mu_job_session *session, const mu_piece *piece) {
    const mu_rank_seat *seat = &session->seats[piece->rank];
    return seat->connection && piece->connection && seat->connection != piece->connection;
}

static mu_status take_piece(mu_job_session *session, const mu_piece *piece, mu_waiter *waiter,
                            mu_time now) {
    if (!has_seat(session, piece))
        return in_call(session, piece->at, seat_is_taken(piece));
    mu_rank_seat *seat = &session->seats[piece->rank];
    if (piece->at.sequence == 0 && mu_job_session_is_forming(session) &&
        has_new_connection(session, piece)) {
        expel(session, piece->rank, 1, left_over(piece->rank));
        seat->next_sequence = 0;
    }
    session->seated += !seat->taken;
    seat->taken = true;
    seat->client = piece->client;
    seat->connection = piece->connection;
    seat->next_sequence = MU_MAX(seat->next_sequence, piece->at.sequence + 1);
    session->highest_sequence = MU_MAX(session->highest_sequence, piece->at.sequence);
    MU_TRY(acknowledge(session, piece));
    return in_call(session, piece->at, count_piece(session, piece, waiter, now));
}

static bool is_past(const mu_job_session *session, const mu_piece *piece, const mu_round *round) {
    if (round)
        return round->finished;
    if (piece->manner == MU_STREAMED)
        return mu_position_before(piece->at, session->seats[piece->rank].acknowledged);
    return mu_job_session_has_finished(session, piece->at.sequence);
}

/* For a piece that the session cannot count. What goes wrong here is its sender's alone. */
static mu_status answer_again(const mu_job_session *session, const mu_piece *piece,
                              const mu_round *round, mu_waiter *waiter) {
    if (!has_seat(session, piece))
        return seat_is_taken(piece);
    if (!round || round->ranks[piece->rank].acknowledged)
        return MU_ERROR(MU_ABORTED,
                        "rank %u has made this call already, and its result is no longer kept",
                        piece->rank);
    MU_TRY(mu_within(mu_round_check_repeat(round, piece),
                     "this call is over, and the next needs a new sequence number"));
    answer(session, round, waiter);
    return MU_OK;
}

void mu_job_session_contribute(mu_job_session *session, const mu_piece *piece, mu_waiter *waiter,
                               mu_time now) {
    if (session->phase == MU_FAILED) {
        mu_job_refuse(session->job, waiter, session->failure);
        return;
    }
    if (has_new_connection(session, piece) &&
        piece->at.sequence > session->seats[piece->rank].next_sequence) {
        mu_job_refuse(session->job, waiter, in_call(session, piece->at, left_over(piece->rank)));
        return;
    }
    const mu_round *round = find_round(session, piece->at);
    if (!mu_job_session_is_forming(session) &&
        (!has_seat(session, piece) || is_past(session, piece, round))) {
        mu_status status = answer_again(session, piece, round, waiter);
        if (mu_failed(status))
            mu_job_refuse(session->job, waiter, in_call(session, piece->at, status));
        return;
    }
    session->last_active = now;
    waiter->session = session;
    mu_list_append(&session->waiters, &waiter->link);
    mu_status status = take_piece(session, piece, waiter, now);
    if (mu_failed(status))
        spoil(session, status, now);
    if (session->phase == MU_SPOILT && session->seated == session->job->options.world_size)
        fail(session, session->failure);
}

static void note_departure(mu_job_session *session, const mu_piece *piece) {
    mu_rank_seat *seat = &session->seats[piece->rank];
    session->left += !seat->left;
    seat->left = true;
    if (!mu_failed(session->departure))
        session->departure = mu_text_is_set(piece->reason)
                                 ? MU_ERROR(MU_ABORTED, "rank %u has left, after a failure: %s",
                                            piece->rank, piece->reason)
                                 : MU_ERROR(MU_ABORTED, "rank %u has left", piece->rank);
}

void mu_job_session_hear(mu_job_session *session, const mu_piece *piece, mu_time now) {
    if (!has_seat(session, piece))
        return;
    if (mu_job_session_is_forming(session)) {
        /* No run has begun, so another client may yet take its place. */
        if (piece->leaving)
            expel(session, piece->rank, 0,
                  MU_ERROR(MU_ABORTED, "a client that claimed rank %u has left", piece->rank));
        return;
    }
    session->last_active = now;
    if (piece->leaving)
        note_departure(session, piece);
    mu_status status = acknowledge(session, piece);
    if (mu_failed(status))
        fail(session, status);
    if (session->left == session->job->options.world_size && mu_list_is_empty(&session->waiters))
        session->phase = MU_DISSOLVED;
}

void mu_job_session_withdraw(mu_job_session *session, mu_waiter *waiter) {
    mu_list_remove(&waiter->link);
    if (!mu_job_session_is_forming(session))
        return;
    bool in_session = false;
    bool in_round = false;
    MU_LIST_EACH (at, &session->waiters) {
        const mu_waiter *other = MU_OWNER(at, mu_waiter, link);
        in_session |= other->rank == waiter->rank;
        in_round |= other->rank == waiter->rank && other->round == waiter->round;
    }
    if (waiter->round && !in_round) {
        mu_round_remove(waiter->round, waiter->rank);
        if (waiter->round->arrived == 0)
            drop_round(session, waiter->round);
    }
    if (!in_session && session->seats[waiter->rank].taken) {
        session->seats[waiter->rank] = (mu_rank_seat){0};
        session->seated--;
    }
    if (mu_list_is_empty(&session->waiters))
        session->phase = MU_DISSOLVED;
}

mu_time mu_job_session_deadline(const mu_job_session *session) {
    mu_time timeout = session->job->options.timeout;
    if (session->phase == MU_SPOILT)
        return session->spoilt_at + MU_MIN(SPOILT_PATIENCE, timeout);
    const mu_round *awaited = mu_job_session_awaited(session);
    if (awaited)
        return awaited->since + timeout;
    return session->last_active + MU_MAX(TIMEOUTS_KEPT_IDLE * timeout, SHORTEST_KEPT_IDLE);
}

static bool has_busy_elder(const mu_job_session *session, mu_time since) {
    MU_LIST_EACH (at, &session->job->sessions) {
        const mu_job_session *other = MU_OWNER(at, mu_job_session, link);
        if (other->phase == MU_ESTABLISHED && other->last_active > since && !other->left)
            return true;
    }
    return false;
}

static mu_status timed_out(const mu_job_session *session, const mu_round *round) {
    uint32_t ranks[MU_MAX_WORLD_SIZE];
    size_t count = mu_round_list(round, false, ranks);
    bool stray = mu_job_session_is_forming(session) && has_busy_elder(session, round->since);
    return in_call(
        session, round->at,
        MU_ERROR(MU_DEADLINE_EXCEEDED, "%s did not arrive within %g s%s",
                 mu_format_ranks(ranks, count).text, mu_seconds(session->job->options.timeout),
                 stray ? "; an earlier run is still going, so two clients may claim one rank"
                       : ""));
}

void mu_job_session_tick(mu_job_session *session, mu_time now) {
    if (now < mu_job_session_deadline(session))
        return;
    const mu_round *awaited = mu_job_session_awaited(session);
    session->last_active = now;
    if (session->phase == MU_SPOILT)
        fail(session, session->failure);
    else if (awaited)
        fail(session, timed_out(session, awaited));
    else
        session->phase = MU_DISSOLVED;
}
