/* A rank's calls in flight: each part goes out in order, to the server whose turn it is. */
#include <muster/collective.h>

#include <inttypes.h>

#include "base/lock.h"
#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/collectives/feed.h"
#include "client/handles.h"
#include "services.h"
#include "trust/key.h"

/* Beyond the job's timeout, so that the server has its say first: it knows who is missing. */
#define MARGIN (5 * MU_SECOND)
#define FAREWELL (500 * MU_MILLISECOND)

struct mu_communicator {
    pthread_mutex_t lock; /* whoever holds it steps the engine */
    mu_sender sender;
    mu_pb_job_terms *terms;

    mu_feed coordinator;
    mu_pb_reducers *reducers;
    mu_feed *workers;
    size_t worker_count;

    mu_list contributions; /* the unfinished, in order */
    uint64_t next_sequence;
    uint64_t replies;
    mu_status failure;
};

/* The coordinator's, and then each worker's. */
static mu_feed *feed_at(mu_communicator *self, size_t index) {
    return index == 0 ? &self->coordinator : &self->workers[index - 1];
}

static void fail_if(mu_communicator *self, mu_status status) {
    if (!mu_failed(self->failure))
        self->failure = status;
}

static void on_failed(mu_sender *sender, mu_status failure) {
    fail_if(MU_OWNER(sender, mu_communicator, sender), failure);
}

static mu_feed *feed_for(mu_communicator *self, const mu_contribution *contribution,
                         uint64_t part) {
    if (part == 0 || self->worker_count == 0)
        return &self->coordinator;
    return &self->workers[(contribution->sequence + part) % self->worker_count];
}

static bool awaits_reducers(const mu_communicator *self) {
    return self->terms->settings->spread && !self->sender.request.piece.session &&
           self->coordinator.count > 0;
}

/* Every rank sends in the same order, so none waits on a part that another is holding back. */
static mu_status send_parts(mu_communicator *self) {
    MU_LIST_EACH (at, &self->contributions) {
        mu_contribution *contribution = MU_OWNER(at, mu_contribution, link);
        for (; contribution->sent < contribution->parts; contribution->sent++) {
            mu_feed *feed = feed_for(self, contribution, contribution->sent);
            if (!mu_feed_has_room(feed) || awaits_reducers(self))
                return MU_OK;
            MU_TRY(mu_feed_send(feed, contribution, contribution->sent));
        }
        if (!contribution->sized)
            return MU_OK;
    }
    for (size_t i = 0; i <= self->worker_count; i++)
        MU_TRY(mu_feed_acknowledge(feed_at(self, i)));
    return MU_OK;
}

static mu_status enter_session(mu_communicator *self, const mu_collective_reply *first) {
    self->sender.request.piece.session = first->session;
    self->sender.request.ticket = mu_blob_share(first->ticket);
    if (!first->reducers)
        return MU_OK;
    void *reducers = NULL;
    if (mu_failed(mu_control_unpack(&mu_pb_reducers_descriptor, first->reducers->data,
                                    first->reducers->size, &reducers)))
        return MU_ERROR(MU_DATA_LOSS, "the coordinator's list of workers is damaged");
    self->reducers = reducers;
    MU_TRY(MU_NEW_ARRAY(self->workers, self->reducers->n_workers));
    self->worker_count = self->reducers->n_workers;
    for (size_t i = 0; i < self->worker_count; i++)
        mu_feed_init(&self->workers[i], &self->sender, self->reducers->workers[i]);
    return MU_OK;
}

static mu_status take_reply(mu_communicator *self, mu_contribution *contribution,
                            const mu_collective_reply *reply) {
    MU_TRY(self->failure);
    if (self->replies++ == 0)
        MU_TRY(enter_session(self, reply));
    MU_TRY(mu_contribution_absorb(contribution, reply));
    if (mu_contribution_is_done(contribution))
        mu_contribution_destroy(contribution);
    return send_parts(self);
}

static void on_replied(mu_sender *sender, mu_contribution *contribution,
                       const mu_collective_reply *reply) {
    mu_communicator *self = MU_OWNER(sender, mu_communicator, sender);
    fail_if(self, take_reply(self, contribution, reply));
}

static mu_status join(mu_cluster *cluster, const char *job, uint32_t rank, mu_pb_job_terms **out) {
    MU_IN_TURN(cluster);
    MU_TRY(mu_rpc_coordinator_join_job_wait(
        cluster->connection.channel, &MU_PB(join_job_request, .job = (char *)job, .rank = rank),
        mu_connection_deadline(&cluster->connection), out));
    const mu_pb_job_terms *terms = *out;
    if (!terms->settings || !terms->settings->world_size || !terms->part_bytes ||
        !terms->gather_part_bytes || !terms->window)
        return MU_ERROR(MU_DATA_LOSS, "the coordinator's terms for the job are incomplete");
    return MU_OK;
}

/* glibc gives freed memory back to the kernel until it has seen a large block freed, and every part
 * then faults its pages in afresh. A program that has tuned malloc is not affected. */
static void encourage_reuse(void) {
    void *volatile block = malloc(16 * MU_MIB);
    free(block);
}

mu_status mu_communicator_open(mu_cluster *cluster, const char *job, uint32_t rank,
                               mu_communicator **out) {
    MU_SCOPED(mu_communicator_drop) mu_communicator *self = NULL;
    MU_TRY(MU_NEW(self));
    pthread_mutex_init(&self->lock, NULL);
    mu_list_init(&self->contributions);
    mu_sender *sender = &self->sender;
    *sender = (mu_sender){.connection = &cluster->connection,
                          .request.piece.rank = rank,
                          .replied = on_replied,
                          .failed = on_failed};
    mu_feed_init(&self->coordinator, sender, NULL);
    MU_TRY(join(cluster, job, rank, &self->terms));
    const mu_pb_job_terms *terms = self->terms;
    sender->window = MU_MIN(terms->window, MU_WIDEST_WINDOW);
    MU_SET_TEXT(sender->request.job, terms->settings->name);
    MU_TRY(mu_random_number(&sender->request.piece.client));
    sender->request.piece.client |= 1;
    encourage_reuse();
    MU_TRY(mu_engine_create(&sender->engine));
    *out = MU_TAKE(self);
    return MU_OK;
}

static void leave(mu_communicator *self) {
    const char *reason = mu_failed(self->failure) ? self->failure.message : NULL;
    for (size_t i = 0; i <= self->worker_count; i++)
        mu_feed_leave(feed_at(self, i), reason);
    mu_time deadline = mu_now() + FAREWELL;
    for (size_t i = 0; i <= self->worker_count; i++) {
        while (feed_at(self, i)->stream && mu_now() < deadline)
            mu_engine_step(self->sender.engine, deadline);
        mu_feed_close(feed_at(self, i));
    }
}

void mu_communicator_close(mu_communicator *communicator) {
    if (!communicator)
        return;
    leave(communicator);
    MU_LIST_EACH (at, &communicator->contributions)
        mu_contribution_destroy(MU_OWNER(at, mu_contribution, link));
    mu_engine_drop(&communicator->sender.engine);
    mu_blob_release(communicator->sender.request.ticket);
    free(communicator->workers);
    mu_pb_drop(&communicator->reducers);
    mu_pb_drop(&communicator->terms);
    pthread_mutex_destroy(&communicator->lock);
    free(communicator);
}

uint32_t mu_communicator_rank(const mu_communicator *communicator) {
    return communicator->sender.request.piece.rank;
}

uint32_t mu_communicator_world_size(const mu_communicator *communicator) {
    return communicator->terms->settings->world_size;
}

mu_status mu_collective_start(mu_communicator *communicator, const mu_collective *call,
                              uint64_t *number) {
    mu_collective known = {0};
    MU_TRY(mu_read_sized(call, &known, sizeof known));
    MU_LOCKED(&communicator->lock);
    MU_TRY(communicator->failure);
    mu_contribution *contribution = NULL;
    MU_TRY(mu_contribution_create(&known, communicator->terms, mu_communicator_rank(communicator),
                                  communicator->next_sequence, &contribution));
    mu_list_append(&communicator->contributions, &contribution->link);
    *number = communicator->next_sequence++;
    fail_if(communicator, send_parts(communicator));
    return MU_OK;
}

static bool is_unfinished(const mu_communicator *self, uint64_t number) {
    MU_LIST_EACH (at, &self->contributions)
        if (MU_OWNER(at, mu_contribution, link)->sequence >= number)
            return MU_OWNER(at, mu_contribution, link)->sequence == number;
    return false;
}

static mu_status explain_silence(mu_communicator *self, mu_time waited) {
    const mu_feed *culprit = &self->coordinator;
    for (size_t i = 1; i <= self->worker_count; i++) {
        const mu_feed *feed = feed_at(self, i);
        if (feed->count > 0 && (culprit->count == 0 || mu_failed(feed->trouble)))
            culprit = feed;
    }
    return mu_within(mu_feed_explain_silence(culprit, waited), "job '%s'",
                     self->sender.request.job);
}

static mu_status await_reply(mu_communicator *self) {
    mu_time patience = self->terms->settings->timeout_seconds * MU_SECOND + MARGIN;
    mu_time deadline = mu_now() + patience;
    for (uint64_t before = self->replies; self->replies == before;) {
        MU_TRY(self->failure);
        if (mu_now() >= deadline)
            return explain_silence(self, patience);
        mu_engine_step(self->sender.engine, deadline);
    }
    return self->failure;
}

mu_status mu_collective_wait(mu_communicator *communicator, uint64_t number) {
    MU_LOCKED(&communicator->lock);
    if (number >= communicator->next_sequence)
        return MU_ERROR(MU_INVALID_ARGUMENT, "call %" PRIu64 " has not been started", number);
    mu_engine_expect_soon(communicator->sender.engine);
    while (is_unfinished(communicator, number) && !mu_failed(communicator->failure))
        fail_if(communicator, await_reply(communicator));
    if (mu_failed(communicator->failure))
        leave(communicator);
    return is_unfinished(communicator, number) ? communicator->failure : MU_OK;
}
