#include "worker/session.h"

#include <string.h>

#include "base/backoff.h"
#include "base/text.h"
#include "rpc/dial.h"
#include "rpc/protocol.h"
#include "rpc/runner.h"
#include "services.h"
#include "trust/key.h"

#define HELLO_TIMEOUT (15 * MU_SECOND)
#define HEARTBEAT_TIMEOUT (3 * MU_SECOND)
#define FAREWELL_TIMEOUT MU_SECOND
#define SHORTEST_INTERVAL (10 * MU_MILLISECOND)
#define HANDOVER_INTERVAL (50 * MU_MILLISECOND)

/* A busy daemon is slow to answer some heartbeats, so the round trip is the quickest of these. */
enum {
    TIMED_HEARTBEATS = 8
};

/* Its steps follow one another, so at most one of the dial, the chore, the call and the timer is in
 * progress at a time. The stream of heartbeats is open only beside the timer. */
struct mu_session {
    mu_engine *engine;
    mu_session_options options;
    char *public_key;
    mu_runner *runner;

    mu_dial *dial;
    mu_chore chore;
    mu_call *call;
    mu_timer timer;
    mu_call *stream;
    uint64_t stream_certificate; /* its version in the keyring */

    mu_channel *channel;
    mu_address found; /* the chore's result */
    mu_address_text address;
    mu_address_text certified; /* the address that its certificate is known to name */
    char id[MU_ID_SIZE];       /* empty unless a Hello has been accepted */
    mu_time interval;
    mu_time sent, round_trips[TIMED_HEARTBEATS];
    size_t heartbeats;  /* that were answered */
    bool loaded;        /* it has had all of its share, since it started */
    size_t revocations; /* in the coordinator's last list; the gate may remember more */
    mu_backoff backoff;
    bool dial_timed_out; /* since a heartbeat was last answered */
    mu_status trouble;   /* the last that was logged */
    mu_status refusal;
    bool stopping;
    bool asked_to_leave, released; /* in the last heartbeat, and by its reply */
    bool ending;
};

static void dial_coordinator(mu_timer *timer);
static void repeat_hello(mu_timer *timer);
static void send_heartbeat(mu_timer *timer);
static void renew_certificate(mu_timer *timer);

static void after(mu_session *session, mu_time when, void (*step)(mu_timer *timer)) {
    session->timer.fire = step;
    mu_timer_set(session->engine, &session->timer, when);
}

static void note_trouble(mu_session *session, mu_status status) {
    if (!mu_text_equal(status.message, session->trouble.message))
        mu_log_write(&session->options.log, MU_LOG_WARNING, "%s; trying again", status.message);
    session->trouble = status;
}

static void close_stream(mu_session *session) {
    if (session->stream)
        mu_call_abandon(MU_TAKE(session->stream));
}

/* Does nothing unless `status` is a failure. A new channel is dialled even if the old one might
 * work: this machine's address may have changed under it. */
static void start_over_if(mu_session *session, mu_status status) {
    if (!mu_failed(status) || session->ending)
        return;
    note_trouble(session, status);
    if (*session->id)
        session->options.info->state = MU_PB_WORKER_STATE_DISCONNECTED;
    *session->id = '\0';
    close_stream(session);
    mu_channel_drop(&session->channel);
    if (session->stopping)
        session->backoff = (mu_backoff){0};
    after(session, mu_backoff_next(&session->backoff, mu_now()), dial_coordinator);
}

static mu_status learn_revocations(mu_session *session, const mu_pb_revocations *revocations) {
    if (!revocations)
        return MU_OK;
    MU_TRY(mu_gate_learn(session->options.gate, revocations));
    session->revocations = revocations->n_ids;
    mu_server_evict(session->options.server);
    return MU_OK;
}

static bool is_renewal_due(const mu_session_options *options) {
    return options->keep_in &&
           mu_unix_now() >= mu_keyring_renewal_due(options->credentials->keyring);
}

static void on_heartbeat(void *context, mu_status status, const mu_pb_heartbeat_reply *reply) {
    mu_session *session = context;
    if (!reply) {
        session->stream = NULL;
        start_over_if(session, mu_failed(status)
                                   ? status
                                   : MU_ERROR(MU_UNAVAILABLE, "the coordinator ended the session"));
        return;
    }
    session->backoff = (mu_backoff){0};
    session->dial_timed_out = false;
    session->options.info->state = reply->state;
    session->round_trips[session->heartbeats++ % TIMED_HEARTBEATS] = mu_now() - session->sent;
    session->loaded |= !reply->loading;
    session->released = session->asked_to_leave && !reply->needed;
    after(session, mu_now() + (session->stopping ? HANDOVER_INTERVAL : session->interval),
          is_renewal_due(&session->options) ? renew_certificate : send_heartbeat);
    start_over_if(session, learn_revocations(session, reply->revocations));
}

const mu_pb_worker_info *mu_session_describe(mu_session *session) {
    const mu_session_options *options = &session->options;
    options->measure(options->context);
    mu_time quickest = session->round_trips[0];
    for (size_t i = 1; i < MU_MIN(session->heartbeats, TIMED_HEARTBEATS); i++)
        quickest = MU_MIN(quickest, session->round_trips[i]);
    options->info->usage->round_trip_us = (uint32_t)(quickest / MU_MICROSECOND);
    options->info->certificate_expires = mu_keyring_expires(options->credentials->keyring);
    return options->info;
}

static mu_pb_heartbeat_request heartbeat_of(mu_session *session) {
    const mu_pb_worker_info *info = mu_session_describe(session);
    session->sent = mu_now();
    session->asked_to_leave = session->stopping;
    return MU_PB(heartbeat_request, .session = session->id, .usage = info->usage,
                 .counters = info->counters, .known_revocations = session->revocations,
                 .stopping = session->stopping, .unix_ms = mu_unix_now_ms());
}

/* A stream ends when the certificate that it began with expires. */
static mu_status provide_stream(mu_session *session) {
    uint64_t certificate = mu_keyring_version(session->options.credentials->keyring);
    if (session->stream && session->stream_certificate == certificate)
        return MU_OK;
    close_stream(session);
    session->stream_certificate = certificate;
    MU_TRY(mu_rpc_coordinator_heartbeat_stream_start(session->channel, MU_NEVER, on_heartbeat,
                                                     session, &session->stream));
    mu_call_take_turns(session->stream);
    return MU_OK;
}

static void miss_reply(mu_timer *timer) {
    mu_session *session = MU_OWNER(timer, mu_session, timer);
    start_over_if(session,
                  MU_ERROR(MU_DEADLINE_EXCEEDED, "the coordinator at %s did not answer within %g s",
                           mu_channel_address(session->channel), mu_seconds(HEARTBEAT_TIMEOUT)));
}

static mu_status beat(mu_session *session) {
    MU_TRY(provide_stream(session));
    mu_pb_heartbeat_request heartbeat = heartbeat_of(session);
    after(session, mu_now() + HEARTBEAT_TIMEOUT, miss_reply);
    return mu_rpc_coordinator_heartbeat_stream_send(session->stream, &heartbeat);
}

static void send_heartbeat(mu_timer *timer) {
    mu_session *session = MU_OWNER(timer, mu_session, timer);
    start_over_if(session, beat(session));
}

static mu_status save_certificate(mu_chore *chore) {
    const mu_session_options *options = &MU_OWNER(chore, mu_session, chore)->options;
    MU_SCOPED(mu_credentials_clear) mu_credentials newest = {0};
    MU_TRY(mu_keyring_read(options->credentials->keyring, &newest));
    return mu_credentials_save(&newest, options->keep_in);
}

static void begin_heartbeats(mu_chore *chore, mu_status saved) {
    mu_session *session = MU_OWNER(chore, mu_session, chore);
    if (mu_failed(saved))
        mu_log_write(&session->options.log, MU_LOG_WARNING, "%s", saved.message);
    if (!session->ending)
        after(session, 0, send_heartbeat);
}

/* `certificate` may be empty. Heartbeats follow. */
static mu_status adopt_certificate(mu_session *session, const char *certificate) {
    if (!*certificate || !session->options.keep_in) {
        after(session, 0, send_heartbeat);
        return MU_OK;
    }
    MU_TRY(mu_keyring_replace(session->options.credentials->keyring, certificate, NULL));
    session->chore = (mu_chore){.work = save_certificate, .done = begin_heartbeats};
    mu_runner_submit(session->runner, &session->chore);
    return MU_OK;
}

static void on_renewed(void *context, mu_status status, const mu_pb_renew_reply *reply) {
    mu_session *session = context;
    session->call = NULL;
    /* One that came just as the session ended names no address. */
    *session->certified.text = '\0';
    start_over_if(session, reply ? adopt_certificate(session, reply->certificate) : status);
}

static void renew_certificate(mu_timer *timer) {
    mu_session *session = MU_OWNER(timer, mu_session, timer);
    close_stream(session);
    start_over_if(session,
                  mu_rpc_coordinator_renew_start(
                      session->channel, &MU_PB(renew_request, .public_key = session->public_key),
                      mu_now() + HEARTBEAT_TIMEOUT, on_renewed, session, &session->call));
}

static mu_status accept_welcome(mu_session *session, const mu_pb_hello_reply *reply) {
    const mu_session_options *options = &session->options;
    mu_token_key key;
    if (reply->token_key.len != sizeof key.bytes)
        return MU_ERROR(MU_DATA_LOSS, "the coordinator sent no key for tokens");
    memcpy(key.bytes, reply->token_key.data, sizeof key.bytes);
    MU_TRY(learn_revocations(session, reply->revocations));
    mu_gate_open(options->gate, &key);
    options->info->state = reply->state;
    if (*reply->problem)
        return MU_ERROR(MU_UNAVAILABLE, "%s", reply->problem);
    MU_TRY(adopt_certificate(session, reply->certificate));
    if (*reply->certificate)
        session->certified = session->address;

    MU_SET_TEXT(session->id, reply->session);
    session->interval = MU_MAX(reply->heartbeat_interval_ms * MU_MILLISECOND, SHORTEST_INTERVAL);
    session->trouble = MU_OK;
    mu_log_write(&options->log, MU_LOG_INFO, "joined the coordinator at %s as %s, serving at %s",
                 mu_channel_address(session->channel), options->info->id, session->address.text);
    return MU_OK;
}

/* Whether saying the same Hello again would get the same answer. */
static bool is_refusal(mu_code code) {
    return code == MU_UNAUTHENTICATED || code == MU_PERMISSION_DENIED ||
           code == MU_FAILED_PRECONDITION || code == MU_INVALID_ARGUMENT;
}

static void on_hello(void *context, mu_status status, const mu_pb_hello_reply *reply) {
    mu_session *session = context;
    session->call = NULL;
    if (is_refusal(status.code)) {
        session->refusal = mu_within(status, "the coordinator refused this worker");
        mu_engine_stop(session->engine);
        return;
    }
    /* It is busy with others, and a new handshake would only add to that. */
    if (status.code == MU_RESOURCE_EXHAUSTED) {
        note_trouble(session, status);
        after(session, mu_backoff_next(&session->backoff, mu_now()), repeat_hello);
        return;
    }
    start_over_if(session, reply ? accept_welcome(session, reply) : status);
}

/* A new one costs both sides another handshake, when all workers may be coming back at once. */
static bool needs_certificate(const mu_session *session) {
    return is_renewal_due(&session->options) ||
           !mu_text_equal(session->certified.text, session->address.text);
}

static mu_status say_hello(mu_session *session) {
    const mu_session_options *options = &session->options;
    const mu_pb_worker_info *info = options->info;
    MU_SCOPED(mu_messages_clear) mu_messages models = {0};
    MU_TRY(mu_shelf_describe(options->shelf, NULL, &models));
    mu_pb_hello_request hello = MU_PB(
        hello_request, .protocol = &MU_PROTOCOL_RANGE, .release = info->release,
        .n_model_types = options->model_types->count, .model_types = options->model_types->items,
        .hardware = info->hardware, .address = info->address, .host_name = info->host_name,
        .pid = info->pid, .n_models = models.count, .models = models.items,
        .public_key = needs_certificate(session) ? session->public_key : NULL,
        .offer = options->offer);
    return mu_rpc_coordinator_hello_start(session->channel, &hello, mu_now() + HELLO_TIMEOUT,
                                          on_hello, session, &session->call);
}

static void repeat_hello(mu_timer *timer) {
    mu_session *session = MU_OWNER(timer, mu_session, timer);
    start_over_if(session, say_hello(session));
}

/* Beside the coordinator, loopback may be the first of its addresses to answer, and is of no use to
 * other machines. */
static void prefer_interface(const mu_strings *coordinators, mu_address *own) {
    for (size_t i = 0; i < coordinators->count && mu_host_is_loopback(own->host); i++) {
        mu_address theirs;
        mu_address route = *own;
        if (!mu_failed(mu_address_parse(coordinators->items[i], 0, &theirs)) &&
            !mu_failed(mu_address_route(&theirs, &route)) && mu_text_equal(route.host, theirs.host))
            *own = route;
    }
}

/* A chore, since it may wait for DNS. */
static mu_status find_own_address(mu_chore *chore) {
    mu_session *session = MU_OWNER(chore, mu_session, chore);
    mu_address coordinator;
    session->found = session->options.advertise;
    if (*session->found.host)
        return MU_OK;
    MU_TRY(mu_address_parse(mu_channel_address(session->channel), 0, &coordinator));
    MU_TRY(mu_address_route(&coordinator, &session->found));
    prefer_interface(&session->options.credentials->addresses, &session->found);
    return MU_OK;
}

static void on_own_address(mu_chore *chore, mu_status outcome) {
    mu_session *session = MU_OWNER(chore, mu_session, chore);
    if (!mu_failed(outcome) && !session->ending) {
        session->address = mu_address_format(&session->found);
        outcome = say_hello(session);
    }
    start_over_if(session, outcome);
}

static void on_dialled(void *context, mu_status status, mu_channel *channel) {
    mu_session *session = context;
    session->dial = NULL;
    session->channel = channel;
    session->dial_timed_out |= status.code == MU_DEADLINE_EXCEEDED;
    start_over_if(session, status);
    if (channel) {
        session->chore = (mu_chore){.work = find_own_address, .done = on_own_address};
        mu_runner_submit(session->runner, &session->chore);
    }
}

static void dial_coordinator(mu_timer *timer) {
    mu_session *session = MU_OWNER(timer, mu_session, timer);
    mu_time deadline = mu_now() + mu_dial_patience(session->dial_timed_out);
    start_over_if(session, mu_dial_start(session->engine, session->options.credentials, deadline,
                                         on_dialled, session, &session->dial));
}

mu_status mu_session_start(mu_engine *engine, const mu_session_options *options, mu_session **out) {
    MU_SCOPED(mu_session_drop) mu_session *session = NULL;
    MU_TRY(MU_NEW(session));
    *session = (mu_session){.engine = engine, .options = *options};
    options->info->address = session->address.text;
    options->info->state = MU_PB_WORKER_STATE_PENDING;
    if (options->keep_in)
        MU_TRY(mu_key_public(options->credentials->key, &session->public_key));
    MU_TRY(mu_runner_create(engine, "muster-session", &session->runner));
    after(session, 0, dial_coordinator);
    *out = MU_TAKE(session);
    return MU_OK;
}

mu_status mu_session_refusal(const mu_session *session) {
    return session->refusal;
}

mu_status mu_session_check_ready(const mu_session *session) {
    if (session->stopping)
        return MU_ERROR(MU_UNAVAILABLE, "it is stopping");
    mu_pb_worker_state state = session->options.info->state;
    if (state == MU_PB_WORKER_STATE_PENDING || !*session->id)
        return mu_failed(session->trouble) ? session->trouble
                                           : MU_ERROR(MU_UNAVAILABLE, "it has not joined yet");
    return session->loaded ? MU_OK : MU_ERROR(MU_UNAVAILABLE, "it is loading its experts");
}

void mu_session_hand_over(mu_session *session, mu_time deadline, const atomic_bool *hurried) {
    const mu_log *log = &session->options.log;
    session->stopping = true;
    if (*hurried || mu_now() >= deadline || mu_failed(session->refusal) ||
        mu_shelf_bytes(session->options.shelf) == 0)
        return;
    mu_log_write(log, MU_LOG_INFO, "stopping once no expert depends on this worker alone");
    if (mu_timer_is_set(&session->timer) && session->timer.fire != miss_reply)
        mu_timer_set(session->engine, &session->timer, 0);
    while (!session->released && !*hurried && !mu_failed(session->refusal)) {
        if (mu_now() >= deadline) {
            mu_log_write(log, MU_LOG_WARNING, "stopping all the same: %s",
                         *session->id ? "raise --drain-timeout, or load with replicas"
                                      : "the coordinator is away");
            return;
        }
        mu_engine_step(session->engine, MU_MIN(deadline, mu_now() + HANDOVER_INTERVAL));
    }
}

static void say_farewell(mu_session *session) {
    mu_pb_heartbeat_request farewell = heartbeat_of(session);
    farewell.leaving = true;
    MU_SCOPED(mu_pb_drop) mu_pb_heartbeat_reply *reply = NULL;
    mu_status status = mu_rpc_coordinator_heartbeat_wait(session->channel, &farewell,
                                                         mu_now() + FAREWELL_TIMEOUT, &reply);
    if (mu_failed(status))
        mu_log_write(&session->options.log, MU_LOG_DEBUG, "leaving unheard: %s", status.message);
}

void mu_session_end(mu_session *session) {
    session->ending = true;
    mu_timer_cancel(&session->timer);
    if (session->dial)
        mu_dial_abandon(session->dial);
    if (session->call)
        mu_call_abandon(session->call);
    close_stream(session);
    mu_runner_drop(&session->runner);
    if (*session->id)
        say_farewell(session);
    mu_channel_drop(&session->channel);
    session->options.info->address = NULL;
    free(session->public_key);
    free(session);
}
