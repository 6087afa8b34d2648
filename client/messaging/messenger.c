/* Opening and closing a program's engine. */
#include "client/messaging/messenger.h"

#include <math.h>

#include "base/sized.h"
#include "client/cluster.h"
#include "client/messaging/active.h"
#include "client/messaging/backlog.h"
#include "client/messaging/cancel.h"
#include "client/messaging/endpoint.h"
#include "client/messaging/listener.h"
#include "client/messaging/submit.h"
#include "rpc/handover.h"
#include "trust/key.h"

/* A server takes a ping a second at most, and half of the timeout passes between two. */
#define LEAST_PEER_TIMEOUT 2.0
#define DEFAULT_PEER_TIMEOUT 40.0
#define DEFAULT_MAX_MESSAGE_BYTES (UINT64_C(4) * MU_GIB)
#define DEFAULT_UNMATCHED_BYTES (64 * MU_MIB)

#define INSPECTION_INTERVAL (5 * MU_SECOND)

/* For goodbyes on which no message depends. */
#define COURTESY (250 * MU_MILLISECOND)

static void tend_endpoints(mu_messenger *messenger) {
    while (!mu_list_is_empty(&messenger->stirred))
        mu_endpoint_tend(MU_OWNER(messenger->stirred.next, mu_endpoint, stirred));
}

static void tend(mu_helm *helm) {
    mu_messenger *messenger = MU_OWNER(helm, mu_messenger, helm);
    mu_submit_delayed(messenger);
    tend_endpoints(messenger);
}

mu_messenger *mu_messenger_enter(mu_messenger *messenger) {
    pthread_mutex_lock(&messenger->helm.lock);
    return messenger;
}

void mu_messenger_leave(mu_messenger **messenger) {
    tend_endpoints(*messenger);
    pthread_mutex_unlock(&(*messenger)->helm.lock);
}

mu_status mu_messenger_check_open(const mu_messenger *messenger) {
    return messenger->closing ? MU_ERROR(MU_FAILED_PRECONDITION, "the engine is being closed")
                              : MU_OK;
}

/* Cuts off the peers whose credentials have been revoked or have expired. */
static void inspect_peers(mu_passport *passport) {
    mu_messenger *messenger = MU_OWNER(passport, mu_messenger, passport);
    mu_timer_set(messenger->helm.engine, &messenger->inspection, mu_now() + INSPECTION_INTERVAL);
    MU_LIST_EACH (at, &messenger->endpoints) {
        mu_endpoint *endpoint = MU_OWNER(at, mu_endpoint, link);
        mu_status verdict = endpoint->wire
                                ? mu_gate_recheck(passport->gate, &endpoint->peer, mu_unix_now())
                                : MU_OK;
        if (mu_failed(verdict))
            mu_endpoint_cut(endpoint, mu_within(verdict, "lost %s", endpoint->title));
    }
}

static void inspect_regularly(mu_timer *timer) {
    inspect_peers(&MU_OWNER(timer, mu_messenger, inspection)->passport);
}

static mu_status read_options(const mu_engine_options *given, mu_engine_options *out) {
    MU_TRY(mu_read_sized(given, out, sizeof *out));
    if (out->peer_timeout_s == 0)
        out->peer_timeout_s = DEFAULT_PEER_TIMEOUT;
    if (isnan(out->peer_timeout_s) || out->peer_timeout_s < LEAST_PEER_TIMEOUT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "peer_timeout_s must be at least %g, not %g",
                        LEAST_PEER_TIMEOUT, out->peer_timeout_s);
    if (out->max_message_bytes == 0)
        out->max_message_bytes = DEFAULT_MAX_MESSAGE_BYTES;
    if (out->unmatched_bytes == 0)
        out->unmatched_bytes = DEFAULT_UNMATCHED_BYTES;
    return MU_OK;
}

static void init(mu_messenger *messenger, const mu_engine_options *options, uint64_t seed) {
    messenger->options = *options;
    messenger->inspection.fire = inspect_regularly;
    messenger->peer_timeout = mu_span_of(options->peer_timeout_s);
    mu_list *lists[] = {&messenger->listeners,     &messenger->endpoints, &messenger->stirred,
                        &messenger->registrations, &messenger->orphans,   &messenger->overflow,
                        &messenger->unbound,       &messenger->inbox};
    for (size_t i = 0; i < MU_COUNT(lists); i++)
        mu_list_init(lists[i]);
    mu_matcher_init(&messenger->tagged, seed);
    mu_matcher_init(&messenger->active, seed);
    pthread_mutex_init(&messenger->inbox_lock, NULL);
}

static mu_status take_part(mu_messenger *messenger, const mu_cluster *cluster) {
    mu_passport *passport = &messenger->passport;
    MU_LOCKED(&messenger->helm.lock);
    MU_TRY(mu_passport_obtain(messenger->helm.engine, &cluster->connection,
                              MU_TAKE(messenger->options.job), messenger->options.rank, passport));
    mu_listener *listener = NULL;
    mu_listener_options for_ranks = {.host = passport->secluded ? passport->home.host : NULL,
                                     .port = passport->home.port};
    if (mu_passport_has_job(passport))
        MU_TRY(mu_listener_create(messenger, &for_ranks, &listener));
    mu_passport_attend(passport, listener ? mu_listener_address(listener) : NULL, inspect_peers);
    return MU_OK;
}

/* No endpoint is live, and no callback is due. */
static void destroy(mu_messenger *messenger) {
    pthread_mutex_lock(&messenger->helm.lock);
    MU_LIST_EACH (at, &messenger->endpoints) {
        mu_endpoint *endpoint = MU_OWNER(at, mu_endpoint, link);
        endpoint->holds = 1;
        mu_endpoint_let_go(endpoint);
    }
    mu_listeners_destroy(messenger);
    mu_timer_cancel(&messenger->inspection);
    mu_passport_close(&messenger->passport);
    pthread_mutex_unlock(&messenger->helm.lock);
    mu_helm_close(&messenger->helm);
    mu_backlog_clear(messenger);
    mu_active_clear(messenger);
    mu_matcher_clear(&messenger->tagged);
    mu_matcher_clear(&messenger->active);
    mu_index_clear(&messenger->by_rank);
    pthread_mutex_destroy(&messenger->inbox_lock);
    free(messenger);
}

MU_DEFINE_DROP(mu_messenger, destroy);

mu_status mu_engine_open(mu_cluster *cluster, const mu_engine_options *options, mu_engine **out) {
    mu_engine_options settings = {0};
    uint64_t seed = 0;
    MU_TRY(read_options(options, &settings));
    MU_TRY(mu_random_number(&seed));
    MU_SCOPED(mu_messenger_drop) mu_messenger *messenger = NULL;
    MU_TRY(MU_NEW(messenger));
    init(messenger, &settings, seed);
    MU_TRY(mu_helm_open(&messenger->helm, tend));
    MU_TRY(take_part(messenger, cluster));
    *out = MU_TAKE(messenger)->helm.engine;
    return MU_OK;
}

/* What was sent on an endpoint that the program has closed is still to be delivered. */
static bool is_unpromised(mu_transfer *transfer) {
    return transfer->kind != MU_SEND || !transfer->endpoint->closing;
}

static bool is_any(mu_transfer *transfer) {
    (void)transfer;
    return true;
}

/* One that may yet deliver something, or NULL. */
static const mu_endpoint *find_debtor(const mu_messenger *messenger) {
    MU_LIST_EACH (at, &messenger->endpoints) {
        const mu_endpoint *endpoint = MU_OWNER(at, mu_endpoint, link);
        if (mu_endpoint_is_live(endpoint) && mu_outflow_is_owing(&endpoint->out))
            return endpoint;
    }
    return NULL;
}

static bool owes_nothing(const void *messenger) {
    return !find_debtor(messenger);
}

static bool has_parted(const void *context) {
    const mu_messenger *messenger = context;
    MU_LIST_EACH (at, &messenger->endpoints)
        if (mu_endpoint_is_live(MU_OWNER(at, mu_endpoint, link)))
            return false;
    return true;
}

static bool is_quiet(const void *context) {
    const mu_messenger *messenger = context;
    return mu_list_is_empty(&messenger->helm.notices) && mu_list_is_empty(&messenger->stirred);
}

static void cut_stragglers(mu_messenger *messenger) {
    const mu_endpoint *debtor = find_debtor(messenger);
    if (debtor)
        messenger->loss =
            MU_ERROR(MU_DEADLINE_EXCEEDED, "%s has not taken all that was sent to it within %g s",
                     debtor->title, messenger->options.peer_timeout_s);
    mu_cancel_chosen(messenger, is_any);
    MU_LIST_EACH (at, &messenger->endpoints)
        if (mu_endpoint_is_live(MU_OWNER(at, mu_endpoint, link)))
            mu_endpoint_cut(MU_OWNER(at, mu_endpoint, link), MU_OK);
}

static mu_status wind_down(mu_messenger *messenger) {
    mu_helm *helm = &messenger->helm;
    MU_LOCKED(&helm->lock);
    messenger->closing = true;
    mu_listeners_deafen(messenger);
    mu_cancel_chosen(messenger, is_unpromised);
    MU_LIST_EACH (at, &messenger->endpoints)
        mu_endpoint_begin_closing(MU_OWNER(at, mu_endpoint, link));
    mu_helm_await(helm, owes_nothing, messenger, mu_now() + messenger->peer_timeout);
    mu_helm_await(helm, has_parted, messenger, mu_now() + COURTESY);
    cut_stragglers(messenger);
    while (!is_quiet(messenger))
        mu_helm_try_pass(helm, 0);
    MU_LIST_EACH (at, &messenger->endpoints)
        MU_TRY(MU_OWNER(at, mu_endpoint, link)->out.loss);
    return messenger->loss;
}

mu_status mu_engine_close(mu_engine *engine) {
    if (!engine)
        return MU_OK;
    mu_engine_stop_thread(engine);
    MU_SCOPED(mu_messenger_drop) mu_messenger *messenger = mu_messenger_of(engine);
    return wind_down(messenger);
}

bool mu_engine_delays_submission(const mu_engine *engine) {
    return mu_messenger_of(engine)->options.delayed_submission;
}

mu_status mu_engine_get_info(mu_engine *engine, mu_engine_info *out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    const mu_engine_options *options = &messenger->options;
    const mu_passport *passport = &messenger->passport;
    MU_ENTER(messenger);
    mu_engine_info info = {
        .id = passport->credentials.identity.id,
        .job = mu_passport_has_job(passport) ? passport->terms->job : NULL,
        .rank = passport->terms->rank,
        .world_size = passport->terms->world_size,
        .delayed_submission = options->delayed_submission,
        .shared_memory = !options->tls_only && mu_handover_is_allowed(),
        .thread_running = messenger->helm.thread.running,
        .thread_polling = messenger->helm.thread.running && messenger->helm.thread.options.polling,
        .peer_timeout_s = options->peer_timeout_s,
        .max_message_bytes = options->max_message_bytes,
        .unmatched_bytes = options->unmatched_bytes,
        .eager_bytes = MU_EAGER_BYTES,
        .transfers = messenger->transfers,
        .held_bytes = messenger->held,
    };
    MU_LIST_EACH (at, &messenger->endpoints)
        info.endpoints += !MU_OWNER(at, mu_endpoint, link)->ended;
    return mu_write_sized(out, &info, sizeof info);
}
