#include "coordinator/members/crier.h"

#include "services.h"

#define PATIENCE MU_SECOND

/* The longest from one heartbeat's reply to the next, on a local network. */
#define HEARTBEAT_CYCLE (1100 * MU_MILLISECOND)

/* Each takes a handshake. In a larger cluster the heartbeats have told everyone before those would
 * be over. */
enum {
    MAX_VISITS = 32
};

typedef struct cry {
    mu_request *request;
    void *reply;
    mu_status stored;
    mu_timer heartbeats;
    size_t awaited; /* the store, and workers or that timer */
} cry;

typedef struct visit {
    cry *cry;
    mu_channel *channel;
} visit;

static void destroy_cry(cry *self) {
    mu_control_release(self->reply);
    free(self);
}

static void destroy_visit(visit *self) {
    mu_channel_drop(&self->channel);
    free(self);
}

MU_DEFINE_DROP(cry, destroy_cry);
MU_DEFINE_DROP(visit, destroy_visit);

static void count_answer(cry *self) {
    if (--self->awaited > 0)
        return;
    if (mu_failed(self->stored))
        mu_request_fail(self->request, self->stored);
    else
        mu_request_reply(self->request, self->reply);
    destroy_cry(self);
}

static void on_stored(void *context, mu_status outcome) {
    ((cry *)context)->stored = outcome;
    count_answer(context);
}

static void on_told(void *context, mu_status status, const mu_pb_learn_revocations_reply *reply) {
    (void)status, (void)reply;
    MU_SCOPED(visit_drop) visit *made = context;
    count_answer(made->cry);
}

static void on_heartbeats(mu_timer *timer) {
    count_answer(MU_OWNER(timer, cry, heartbeats));
}

static mu_status tell(const mu_members *members, const mu_roster_entry *worker,
                      const mu_pb_revocations *news, cry *self) {
    MU_SCOPED(visit_drop) visit *made = NULL;
    MU_TRY(MU_NEW(made));
    made->cry = self;
    MU_TRY(mu_channel_open(members->engine, &members->issuer->credentials, worker->id,
                           worker->hello->address, &made->channel));
    MU_TRY(mu_rpc_worker_learn_revocations_start(made->channel, news, mu_now() + PATIENCE, on_told,
                                                 made, NULL));
    made = NULL;
    return MU_OK;
}

static void tell_all(const mu_members *members, const char *id, cry *self) {
    if (mu_roster_count_serving(members->roster) > MAX_VISITS) {
        self->awaited++;
        mu_timer_set(members->engine, &self->heartbeats, mu_now() + HEARTBEAT_CYCLE);
        return;
    }
    mu_pb_revocations news = MU_PB(revocations, .n_ids = 1, .ids = (char *[]){(char *)id});
    MU_LIST_EACH (at, &members->roster->entries) {
        const mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        self->awaited += worker->presence.serving && !mu_failed(tell(members, worker, &news, self));
    }
}

mu_status mu_cry_revocation(const mu_members *members, const char *id, const mu_change *changes,
                            size_t count, mu_request *request, const ProtobufCMessage *reply) {
    MU_SCOPED(cry_drop) cry *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (cry){request, mu_control_clone(reply), .heartbeats.fire = on_heartbeats, .awaited = 1};
    MU_TRY(mu_allocated(self->reply));
    MU_TRY(mu_store_write(members->store, changes, count, on_stored, self, NULL));
    tell_all(members, id, self);
    self = NULL;
    return MU_OK;
}
