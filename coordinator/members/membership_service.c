#include "coordinator/members/members.h"

#include "base/text.h"
#include "rpc/protocol.h"
#include "services.h"
#include "tensor/family.h"
#include "trust/key.h"

#define DIAL_BACK_TIMEOUT (4 * MU_SECOND)
#define LONGEST_INTERVAL MU_SECOND

/* A worker is dead after at least this many heartbeats are missed. */
enum {
    BEATS_PER_TIMEOUT = 5
};

/* Each takes milliseconds of cryptography. Without a bound, a crowd that came at once would share
 * the thread until all of them were late, and then come again, for ever. */
enum {
    MAX_GREETINGS = 32
};

/* What a worker says of itself is kept, and repeated in every status. */
#define MAX_DESCRIPTION_BYTES (4 * MU_KIB)

struct mu_membership {
    mu_members members;
    mu_time timeout, interval;
    mu_strings model_types;
    mu_list greetings;
    size_t greeting_count;
    mu_timer watch;
};

/* A Hello that waits for its dial-back. */
typedef struct greeting {
    mu_list link;
    mu_membership *membership;
    mu_request *request;
    const mu_pb_hello_request *hello;
    uint32_t protocol;
    mu_address address;
    char session[MU_ID_SIZE];
    mu_channel *channel;
} greeting;

static void destroy_greeting(greeting *pending) {
    pending->membership->greeting_count--;
    mu_list_remove(&pending->link);
    mu_channel_drop(&pending->channel);
    free(pending);
}

MU_DEFINE_DROP(greeting, destroy_greeting);

static mu_status check_description(const mu_pb_hello_request *hello) {
    mu_pb_hello_request description = *hello;
    description.n_models = 0;
    if (protobuf_c_message_get_packed_size(&description.base) > MAX_DESCRIPTION_BYTES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a Hello may take 4 KiB, apart from its models");
    if (!mu_text_is_printable(hello->host_name) || !mu_text_is_printable(hello->release))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a host name or a release has a line end in it");
    return MU_OK;
}

static mu_status check_offer(const mu_strings *known, const mu_pb_hello_request *hello) {
    const mu_pb_hardware *hardware = hello->hardware ? hello->hardware : &MU_PB(hardware);
    if (hardware->cores == 0 || hardware->memory_bytes == 0)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the worker offers %u cores and %s of memory, and the coordinator needs at "
                        "least one core and some memory",
                        hardware->cores, mu_format_bytes(hardware->memory_bytes).text);
    for (size_t i = 0; i < hello->n_model_types; i++)
        if (mu_strings_contain(known->items, known->count, hello->model_types[i]))
            return MU_OK;
    return MU_ERROR(MU_FAILED_PRECONDITION,
                    "no model type in common: the worker computes %s, and the coordinator reads %s",
                    mu_format_list(hello->model_types, hello->n_model_types).text,
                    mu_format_list(known->items, known->count).text);
}

static mu_status check_hello(greeting *pending) {
    const mu_pb_hello_request *hello = pending->hello;
    MU_TRY(check_description(hello));
    MU_TRY(mu_protocol_agree("coordinator", "worker", hello->protocol, &pending->protocol));
    MU_TRY(check_offer(&pending->membership->model_types, hello));
    MU_TRY(
        mu_within(mu_address_parse(hello->address, 0, &pending->address), "the worker's address"));
    if (mu_host_is_wildcard(pending->address.host) || pending->address.port == 0 ||
        !mu_text_is_printable(hello->address))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the worker's address needs a host and a port, not '%s'", hello->address);
    return MU_OK;
}

static mu_pb_revocations revocations_of(const mu_members *members) {
    const mu_strings *ids = mu_gate_revocations(members->gate);
    return MU_PB(revocations, .n_ids = ids->count, .ids = ids->items);
}

static mu_status welcome(const greeting *pending, mu_status dial_back) {
    const mu_membership *membership = pending->membership;
    const mu_members *members = &membership->members;
    mu_roster_entry *worker =
        mu_roster_find(members->roster, mu_request_identity(pending->request)->id);
    if (!worker || !mu_text_equal(worker->session, pending->session))
        return MU_ERROR(MU_ABORTED, "a later Hello or a removal overtook this Hello");

    bool reached = !mu_failed(dial_back);
    worker->problem = reached ? MU_OK
                              : MU_ERROR(MU_UNAVAILABLE,
                                         "the coordinator dialled back and failed (%s); check the "
                                         "worker's --listen, --advertise and firewall",
                                         dial_back.message);
    if (!reached)
        mu_log_write(&members->log, MU_LOG_WARNING, "%s", dial_back.message);
    mu_roster_announce(members->roster, worker,
                       mu_presence_dialled(&worker->presence, reached, mu_now()));
    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    if (reached && *pending->hello->public_key)
        MU_TRY(mu_issuer_certify_worker(members->issuer, *mu_request_identity(pending->request),
                                        pending->hello->public_key, pending->hello->address,
                                        &certificate));

    mu_token_key key = *mu_token_signer_key(members->issuer->signer);
    mu_pb_revocations revocations = revocations_of(members);
    mu_pb_hello_reply reply =
        MU_PB(hello_reply, .protocol = pending->protocol, .release = MU_VERSION,
              .n_model_types = membership->model_types.count,
              .model_types = membership->model_types.items, .worker_id = worker->id,
              .state = mu_presence_state(&worker->presence), .problem = worker->problem.message,
              .session = worker->session,
              .heartbeat_interval_ms = (uint32_t)(membership->interval / MU_MILLISECOND),
              .token_key = {sizeof key.bytes, key.bytes}, .revocations = &revocations,
              .certificate = certificate);
    return mu_roster_save_and_reply(members->store, worker, pending->request, &reply.base);
}

static void on_dial_back(void *context, mu_status status, const mu_pb_ping_reply *reply) {
    (void)reply;
    MU_SCOPED(greeting_drop) greeting *pending = context;
    status = welcome(pending, status);
    if (mu_failed(status))
        mu_request_fail(pending->request, status);
}

static mu_status serve_hello(void *context, mu_request *request, const mu_pb_hello_request *hello) {
    mu_membership *membership = context;
    const mu_members *members = &membership->members;
    const char *id = mu_request_identity(request)->id;
    if (membership->greeting_count == MAX_GREETINGS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "the coordinator admits %d workers at a time",
                        MAX_GREETINGS);
    MU_SCOPED(greeting_drop) greeting *pending = NULL;
    MU_TRY(MU_NEW(pending));
    *pending = (greeting){.membership = membership, .request = request, .hello = hello};
    membership->greeting_count++;
    MU_TRY(check_hello(pending));
    MU_TRY(mu_id_generate('s', pending->session));
    MU_TRY(mu_channel_open(members->engine, &members->issuer->credentials, id, hello->address,
                           &pending->channel));
    MU_TRY(mu_rpc_worker_ping_start(pending->channel, &MU_PB(ping_request),
                                    mu_now() + DIAL_BACK_TIMEOUT, on_dial_back, pending, NULL));

    mu_roster_entry *worker = mu_roster_find(members->roster, id);
    bool moved = !worker || !mu_text_equal(worker->hello->address, hello->address);
    MU_TRY(mu_roster_record_hello(members->roster, id, hello, &worker));
    MU_SET_TEXT(worker->session, pending->session);
    mu_roster_announce(members->roster, worker, mu_presence_hello(&worker->presence, moved));
    mu_list_append(&membership->greetings, &MU_TAKE(pending)->link);
    return MU_OK;
}

static mu_status serve_heartbeat(void *context, mu_request *request,
                                 const mu_pb_heartbeat_request *heartbeat) {
    const mu_members *members = &((mu_membership *)context)->members;
    mu_roster_entry *worker = mu_roster_find(members->roster, mu_request_identity(request)->id);
    if (!worker || !mu_presence_in_session(&worker->presence))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "the coordinator has no session with this worker: say Hello");
    if (*heartbeat->session && !mu_text_equal(heartbeat->session, worker->session))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "a process at %s has since said Hello as %s: do two workers have copies of "
                        "one state folder?",
                        worker->hello->address, worker->id);
    if (protobuf_c_message_get_packed_size(&heartbeat->base) > MAX_DESCRIPTION_BYTES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a heartbeat may take 4 KiB");
    mu_pb_drop(&worker->heartbeat);
    MU_TRY(MU_PB_CLONE(worker->heartbeat, heartbeat));
    worker->clock_offset_ms = heartbeat->unix_ms > 0 ? heartbeat->unix_ms - mu_unix_now_ms() : 0;
    worker->certificate_expires = mu_request_identity(request)->expires;
    worker->presence.stopping = heartbeat->stopping;
    mu_roster_announce(members->roster, worker,
                       heartbeat->leaving ? mu_presence_leave(&worker->presence)
                                          : mu_presence_heartbeat(&worker->presence, mu_now()));
    mu_pb_revocations revocations = revocations_of(members);
    mu_duties duties = members->roster->assess(members->roster->assessor, worker);
    mu_rpc_coordinator_heartbeat_reply(
        request,
        &MU_PB(heartbeat_reply, .state = mu_presence_state(&worker->presence),
               .loading = duties.loading, .needed = duties.needed,
               .revocations =
                   heartbeat->known_revocations != revocations.n_ids ? &revocations : NULL));
    return MU_OK;
}

static mu_status serve_pause(void *context, mu_request *request,
                             const mu_pb_pause_worker_request *message) {
    const mu_members *members = &((mu_membership *)context)->members;
    mu_roster_entry *worker = mu_roster_find(members->roster, message->id);
    if (!worker)
        return MU_ERROR(MU_NOT_FOUND, "there is no worker '%.64s'; see 'muster status'",
                        message->id);
    worker->presence.paused = !message->resume;
    worker->presence.draining &= !message->resume;
    mu_roster_announce(members->roster, worker, MU_EFFECT_CHANGED);
    return mu_roster_save_and_reply(
        members->store, worker, request,
        &MU_PB(pause_worker_reply, .state = mu_presence_state(&worker->presence)).base);
}

static void watch_for_silence(mu_timer *timer) {
    mu_membership *membership = MU_OWNER(timer, mu_membership, watch);
    const mu_roster *roster = membership->members.roster;
    mu_time now = mu_now();
    mu_time overslept = now - timer->when;
    MU_LIST_EACH (at, &roster->entries) {
        mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        mu_presence_excuse(&worker->presence, overslept, now);
        mu_roster_announce(roster, worker,
                           mu_presence_tick(&worker->presence, now, membership->timeout));
    }
    mu_timer_set(membership->members.engine, timer, now + membership->interval);
}

mu_status mu_membership_serve(const mu_members *members, mu_time heartbeat_timeout,
                              mu_membership **out) {
    MU_SCOPED(mu_membership_drop) mu_membership *membership = NULL;
    MU_TRY(MU_NEW(membership));
    *membership = (mu_membership){
        .members = *members,
        .timeout = heartbeat_timeout,
        .interval = MU_MIN(heartbeat_timeout / BEATS_PER_TIMEOUT, LONGEST_INTERVAL),
        .watch.fire = watch_for_silence,
    };
    mu_list_init(&membership->greetings);
    MU_TRY(mu_family_list(&membership->model_types));
    mu_rpc_coordinator_hello_serve(members->server, serve_hello, membership);
    mu_rpc_coordinator_heartbeat_serve(members->server, serve_heartbeat, membership);
    mu_rpc_coordinator_heartbeat_stream_serve(members->server, serve_heartbeat, membership);
    mu_rpc_coordinator_pause_worker_serve(members->server, serve_pause, membership);
    mu_timer_set(members->engine, &membership->watch, mu_now() + membership->interval);
    *out = MU_TAKE(membership);
    return MU_OK;
}

void mu_membership_destroy(mu_membership *membership) {
    mu_timer_cancel(&membership->watch);
    MU_LIST_EACH (at, &membership->greetings) {
        MU_SCOPED(greeting_drop) greeting *pending = MU_OWNER(at, greeting, link);
        mu_request_fail(pending->request, MU_SHUTTING_DOWN("coordinator"));
    }
    mu_strings_clear(&membership->model_types);
    free(membership);
}
