#include "coordinator/experts/couriers.h"

#include "base/text.h"
#include "coordinator/experts/sources.h"
#include "rpc/protocol.h"
#include "services.h"

#define RETRY_INTERVAL (2 * MU_SECOND)

/* A worker whose load has failed is given nothing that another can take, for this long. */
#define SHUNNING (60 * MU_SECOND)

/* For the second try that rpc/channel.h asks for: past the channel's first back-off. */
#define RECONNECT_INTERVAL (250 * MU_MILLISECOND)

/* A call may take this long, and as long again as its bytes take from a very slow disk. A worker
 * that dies or freezes is noticed much sooner, by its heartbeats. */
#define CALL_TIMEOUT (300 * MU_SECOND)
#define SLOWEST_BYTES_PER_SECOND (MU_MIB / 2)

struct mu_couriers {
    const mu_experts *experts;
    void (*replan)(void *context);
    void *context;
    mu_list all;
};

/* A model of which the worker may hold experts. */
typedef struct consignment {
    char name[MU_NAME_SIZE];
    uint64_t serial;    /* 0 for one that the registry never had */
    mu_time not_before; /* after a failure */
    bool uncounted;     /* an inventory is due */
    uint64_t bytes;     /* by the worker's last answer */
} consignment;

typedef struct courier {
    mu_list link;
    mu_couriers *couriers;
    const mu_roster_entry *worker;
    mu_channel *channel;
    mu_timer next;
    consignment *consignments;
    size_t count, capacity;
    bool busy;
    bool second_try; /* the last load could not reach the worker */
    bool has_news;   /* since it was last idle */
    size_t current;  /* the consignment of the call in flight */
    uint64_t counted_pairs;
    uint64_t unmanaged_bytes; /* of models that others have had it load */
    bool suspect;             /* an audit is due */
} courier;

/* A consignment's model, and the worker's stake in it. Both are NULL if the model is gone. */
typedef struct cargo {
    mu_placed *placed;
    mu_stake *stake;
} cargo;

static void destroy_courier(courier *carrier) {
    mu_list_remove(&carrier->link);
    mu_timer_cancel(&carrier->next);
    mu_channel_drop(&carrier->channel);
    free(carrier->consignments);
    free(carrier);
}

MU_DEFINE_DROP(courier, destroy_courier);

static void wake(courier *carrier, mu_time when) {
    mu_timer_hasten(carrier->couriers->experts->engine, &carrier->next, when);
}

/* Adds it unless it is there. */
static mu_status consign(courier *carrier, const char *name, uint64_t serial, bool uncounted) {
    for (const consignment *item = carrier->consignments;
         item && item < carrier->consignments + carrier->count; item++)
        if (item->serial == serial && mu_text_equal(item->name, name))
            return MU_OK;
    MU_TRY(MU_RESERVE(carrier->consignments, carrier->capacity, carrier->count + 1));
    consignment *added = &carrier->consignments[carrier->count++];
    *added = (consignment){.serial = serial, .uncounted = uncounted};
    MU_SET_TEXT(added->name, name);
    return MU_OK;
}

static cargo cargo_of(const courier *carrier, size_t index) {
    const consignment *item = &carrier->consignments[index];
    mu_placed *placed = mu_registry_named(carrier->couriers->experts->registry, item->name);
    mu_stake *stake = placed && placed->serial == item->serial
                          ? mu_ledger_find(&placed->ledger, carrier->worker->id)
                          : NULL;
    return (cargo){stake ? placed : NULL, stake};
}

static void end_call(courier *carrier, mu_time pause) {
    carrier->busy = false;
    carrier->consignments[carrier->current].not_before = mu_now() + pause;
    wake(carrier, 0);
}

static void on_stock(void *context, mu_status status, const mu_pb_held_model *held) {
    courier *carrier = context;
    cargo load = cargo_of(carrier, carrier->current);
    /* Until it answers, what the worker holds is in doubt. */
    carrier->consignments[carrier->current].uncounted = mu_failed(status);
    if (held)
        carrier->consignments[carrier->current].bytes = held->managed ? held->bytes : 0;
    if (held && load.placed) {
        mu_ledger_take_stock(&load.placed->ledger, load.stake, held);
        mu_placed_touch(load.placed);
        carrier->has_news = true;
    }
    end_call(carrier, held ? 0 : RETRY_INTERVAL);
}

static void note_failure(const courier *carrier, cargo load, mu_status problem) {
    const mu_couriers *couriers = carrier->couriers;
    if (!mu_text_equal(load.stake->problem.message, problem.message))
        mu_log_write(&couriers->experts->registry->log, MU_LOG_WARNING,
                     "worker %s cannot load '%s': %s", carrier->worker->id,
                     mu_placed_name(load.placed), problem.message);
    load.stake->problem = problem;
    load.stake->shunned_until = mu_now() + SHUNNING;
    couriers->replan(couriers->context);
}

static void on_loaded(void *context, mu_status status, const mu_pb_load_reply *reply) {
    courier *carrier = context;
    cargo load = cargo_of(carrier, carrier->current);
    carrier->second_try = status.code == MU_UNAVAILABLE && !carrier->second_try;
    if (carrier->second_try) {
        end_call(carrier, RECONNECT_INTERVAL);
        return;
    }
    if (reply && load.stake) {
        load.stake->problem = MU_OK;
        load.stake->shunned_until = 0;
    }
    if (reply || !load.placed) {
        on_stock(carrier, MU_OK, reply && reply->model ? reply->model : &MU_PB(held_model));
        return;
    }
    /* A first load outlasts a worker that is lost, but not one that refuses. */
    if (load.placed->loading && status.code != MU_UNAVAILABLE) {
        end_call(carrier, 0);
        mu_registry_abort(load.placed, mu_within(status, "worker %s (%s)", carrier->worker->id,
                                                 mu_channel_address(carrier->channel)));
        return;
    }
    note_failure(carrier, load, status);
    on_stock(carrier, status, NULL);
}

static mu_status send_load(courier *carrier, cargo load, mu_pb_layer_experts *layer) {
    const mu_pb_model *model = load.placed->routes->model;
    MU_SCOPED(mu_messages_clear) mu_messages sources = {0};
    MU_TRY(mu_list_sources(load.placed, load.stake, layer, &sources));
    mu_pb_load_request request =
        MU_PB(load_request, .model = model->name, .path = model->path,
              .fingerprint = model->manifest->fingerprint, .quantize = model->manifest->quantized,
              .n_assignments = 1, .assignments = &layer, .manifest = model->manifest,
              .n_sources = sources.count, .sources = sources.items);
    uint64_t seconds = layer->n_experts * load.placed->ledger.expert_bytes[layer->layer] /
                       SLOWEST_BYTES_PER_SECOND;
    return mu_rpc_worker_load_start(carrier->channel, &request,
                                    mu_now() + CALL_TIMEOUT + mu_span_of((double)seconds),
                                    on_loaded, carrier, NULL);
}

/* Whether the worker should first drop extra copies, or what others are still taking over. */
static bool must_wait_for_room(const courier *carrier, uint64_t bytes) {
    bool may_shrink = false;
    MU_LIST_EACH (at, &carrier->couriers->experts->registry->models) {
        const mu_stake *stake =
            mu_ledger_find(&MU_OWNER(at, mu_placed, link)->ledger, carrier->worker->id);
        const mu_stake_sums *sums = stake ? &stake->sums : &(mu_stake_sums){0};
        bytes += sums->wanted_bytes - sums->awaited_bytes + sums->unwanted_bytes;
        may_shrink |= sums->unwanted + sums->extra > 0;
    }
    return may_shrink && bytes > carrier->worker->hello->hardware->memory_bytes;
}

/* Each of these starts a call for a consignment and sets `busy`, or finds that none is needed. */

static mu_status load_copies(courier *carrier, cargo load, uint8_t kind) {
    MU_SCOPED(mu_messages_clear) mu_messages layers = {0};
    if (!load.placed || !mu_placed_may_move(load.placed))
        return MU_OK;
    MU_TRY(mu_ledger_list(&load.placed->ledger, load.stake,
                          (mu_copy_filter){kind, MU_COPY_HELD | MU_COPY_RETIRED}, 1, &layers));
    mu_pb_layer_experts *layer = layers.count ? *(mu_pb_layer_experts **)layers.items : NULL;
    carrier->busy =
        layer && !must_wait_for_room(carrier, layer->n_experts *
                                                  load.placed->ledger.expert_bytes[layer->layer]);
    return carrier->busy ? send_load(carrier, load, layer) : MU_OK;
}

static mu_status load_replicas(courier *carrier, consignment *item, cargo load) {
    (void)item;
    return load_copies(carrier, load, MU_COPY_PLANNED);
}

static mu_status load_extras(courier *carrier, consignment *item, cargo load) {
    (void)item;
    return load_copies(carrier, load, MU_COPY_EXTRA);
}

static mu_status drop_retired(courier *carrier, consignment *item, cargo load) {
    MU_SCOPED(mu_messages_clear) mu_messages layers = {0};
    /* Until the review, routers are still told of copies that have just been retired. */
    if (load.placed && !mu_timer_is_set(&load.placed->review))
        MU_TRY(mu_ledger_list(&load.placed->ledger, load.stake,
                              (mu_copy_filter){MU_COPY_RETIRED, 0}, SIZE_MAX, &layers));
    if (!(carrier->busy = layers.count > 0))
        return MU_OK;
    mu_pb_drop_request request = MU_PB(drop_request, .model = item->name,
                                       .n_assignments = layers.count, .assignments = layers.items);
    return mu_rpc_worker_drop_start(carrier->channel, &request, mu_now() + CALL_TIMEOUT, on_stock,
                                    carrier, NULL);
}

static mu_status take_inventory(courier *carrier, consignment *item, cargo load) {
    if (!(carrier->busy = load.placed && item->uncounted))
        return MU_OK;
    return mu_rpc_worker_inventory_start(carrier->channel,
                                         &MU_PB(inventory_request, .model = item->name),
                                         mu_now() + CALL_TIMEOUT, on_stock, carrier, NULL);
}

static void on_unloaded(void *context, mu_status status, const mu_pb_unload_reply *reply) {
    courier *carrier = context;
    end_call(carrier, mu_failed(status) ? RETRY_INTERVAL : 0);
    if (reply)
        carrier->consignments[carrier->current] = carrier->consignments[--carrier->count];
}

static mu_status unload_stray(courier *carrier, consignment *item, cargo load) {
    if (!(carrier->busy = !load.placed))
        return MU_OK;
    return mu_rpc_worker_unload_start(carrier->channel, &MU_PB(unload_request, .model = item->name),
                                      mu_now() + CALL_TIMEOUT, on_unloaded, carrier, NULL);
}

/* Of all that the worker says it holds. */
static mu_status consign_listed(courier *carrier, mu_pb_held_model *const *models, size_t count) {
    carrier->unmanaged_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        const mu_pb_held_model *held = models[i];
        const mu_placed *placed =
            mu_registry_named(carrier->couriers->experts->registry, held->name);
        bool current =
            placed && held->manifest &&
            mu_text_equal(held->manifest->fingerprint, placed->ledger.manifest.fingerprint);
        if (held->managed)
            MU_TRY(consign(carrier, held->name, current ? placed->serial : 0, true));
        else
            carrier->unmanaged_bytes += held->bytes;
    }
    return MU_OK;
}

static void recount(courier *carrier) {
    for (size_t i = 0; i < carrier->count; i++)
        carrier->consignments[i].uncounted = true;
    wake(carrier, 0);
}

/* An order from an earlier coordinator or session may take effect at any time. */
static bool is_accounted_for(const courier *carrier) {
    const mu_pb_heartbeat_request *heartbeat = carrier->worker->heartbeat;
    uint64_t bytes = carrier->unmanaged_bytes;
    for (size_t i = 0; i < carrier->count; i++)
        bytes += carrier->consignments[i].bytes;
    return !heartbeat || !heartbeat->usage || heartbeat->usage->expert_bytes == bytes;
}

/* One that fails is tried again, as the bytes still disagree. */
static void on_audited(void *context, mu_status status, const mu_pb_worker_hello_reply *reply) {
    (void)status;
    courier *carrier = context;
    carrier->busy = false;
    if (reply && !mu_failed(consign_listed(carrier, reply->models, reply->n_models)))
        recount(carrier);
    wake(carrier, 0);
}

static mu_status audit(courier *carrier) {
    carrier->suspect = false;
    carrier->busy = true;
    return mu_rpc_worker_hello_start(carrier->channel,
                                     &MU_PB(worker_hello_request, .protocol = &MU_PROTOCOL_RANGE),
                                     mu_now() + CALL_TIMEOUT, on_audited, carrier, NULL);
}

static mu_status consign_new_models(courier *carrier) {
    MU_LIST_EACH (at, &carrier->couriers->experts->registry->models) {
        const mu_placed *placed = MU_OWNER(at, mu_placed, link);
        const mu_stake *stake = mu_ledger_find(&placed->ledger, carrier->worker->id);
        if (stake && stake->sums.wanted > 0)
            MU_TRY(consign(carrier, mu_placed_name(placed), placed->serial, false));
    }
    return MU_OK;
}

/* What frees memory or a name comes first, and a stray that cannot be unloaded holds up the rest.
 */
static mu_status begin_errand(courier *carrier) {
    static mu_status (*const errands[])(courier *, consignment *, cargo) = {
        unload_stray, drop_retired, take_inventory, load_replicas, load_extras};
    MU_TRY(consign_new_models(carrier));
    for (size_t errand = 0; errand < MU_COUNT(errands) && !carrier->busy; errand++) {
        for (size_t i = 0; i < carrier->count && !carrier->busy; i++) {
            consignment *item = &carrier->consignments[i];
            cargo load = cargo_of(carrier, i);
            carrier->current = i;
            if (item->not_before <= mu_now()) {
                MU_TRY(errands[errand](carrier, item, load));
                continue;
            }
            wake(carrier, item->not_before);
            if (!load.placed)
                return MU_OK;
        }
    }
    return !carrier->busy && carrier->suspect ? audit(carrier) : MU_OK;
}

static void do_next_errand(mu_timer *timer) {
    courier *carrier = MU_OWNER(timer, courier, next);
    if (carrier->busy)
        return;
    if (mu_failed(begin_errand(carrier))) {
        carrier->busy = false;
        wake(carrier, mu_now() + RETRY_INTERVAL);
    }
    if (!carrier->busy && carrier->has_news) {
        carrier->has_news = false;
        carrier->couriers->replan(carrier->couriers->context);
    }
}

/* `previous`, which may be NULL, went on delivering after the worker listed what it held. */
static mu_status hire_courier(mu_couriers *couriers, const mu_roster_entry *worker,
                              const courier *previous) {
    const mu_experts *experts = couriers->experts;
    MU_SCOPED(courier_drop) courier *carrier = NULL;
    MU_TRY(MU_NEW(carrier));
    *carrier = (courier){.couriers = couriers, .worker = worker, .next.fire = do_next_errand};
    MU_TRY(mu_channel_open(experts->engine, experts->credentials, worker->id,
                           worker->hello->address, &carrier->channel));
    MU_TRY(consign_listed(carrier, worker->hello->models, worker->hello->n_models));
    for (size_t i = 0; previous && i < previous->count; i++)
        MU_TRY(consign(carrier, previous->consignments[i].name, previous->consignments[i].serial,
                       true));
    wake(carrier, 0);
    mu_list_append(&couriers->all, &MU_TAKE(carrier)->link);
    return MU_OK;
}

mu_status mu_couriers_follow(mu_couriers *couriers, const mu_roster_entry *worker,
                             mu_effect effect) {
    MU_SCOPED(courier_drop) courier *previous = NULL;
    MU_LIST_EACH (at, &couriers->all)
        if (MU_OWNER(at, courier, link)->worker == worker)
            previous = MU_OWNER(at, courier, link);
    return effect == MU_EFFECT_ARRIVED ? hire_courier(couriers, worker, previous) : MU_OK;
}

void mu_couriers_wake(mu_couriers *couriers) {
    MU_LIST_EACH (at, &couriers->all)
        wake(MU_OWNER(at, courier, link), 0);
}

void mu_couriers_count_traffic(mu_couriers *couriers) {
    bool any_work = false;
    MU_LIST_EACH (at, &couriers->all) {
        courier *carrier = MU_OWNER(at, courier, link);
        const mu_pb_heartbeat_request *heartbeat = carrier->worker->heartbeat;
        uint64_t pairs = heartbeat && heartbeat->counters ? heartbeat->counters->pairs : 0;
        any_work |= pairs != carrier->counted_pairs;
        carrier->counted_pairs = pairs;
    }
    if (!any_work)
        return;
    MU_LIST_EACH (at, &couriers->all)
        recount(MU_OWNER(at, courier, link));
}

void mu_couriers_audit(mu_couriers *couriers) {
    MU_LIST_EACH (at, &couriers->all) {
        courier *carrier = MU_OWNER(at, courier, link);
        carrier->suspect = !carrier->busy && !is_accounted_for(carrier);
        if (carrier->suspect)
            wake(carrier, 0);
    }
}

mu_status mu_couriers_create(const mu_experts *experts, void (*replan)(void *context),
                             void *context, mu_couriers **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_couriers){.experts = experts, .replan = replan, .context = context};
    mu_list_init(&(*out)->all);
    return MU_OK;
}

void mu_couriers_destroy(mu_couriers *couriers) {
    MU_LIST_EACH (at, &couriers->all)
        destroy_courier(MU_OWNER(at, courier, link));
    free(couriers);
}
