#include "coordinator/experts/couriers.h"

#include "base/text.h"
#include "services.h"

#define RETRY_INTERVAL (5 * MU_SECOND)

/* For the second try that rpc/channel.h asks for: past the channel's first back-off. */
#define RECONNECT_INTERVAL (250 * MU_MILLISECOND)

/* A call may take this long, and as long again as its bytes take from a very slow disk. A worker
 * that dies or freezes is noticed much sooner, by its heartbeats. */
#define CALL_TIMEOUT (300 * MU_SECOND)
#define SLOWEST_BYTES_PER_SECOND (2 * MU_MIB)

struct mu_couriers {
    mu_engine *engine;
    const mu_credentials *credentials;
    mu_roster *roster;
    mu_registry *registry;
    mu_router *router;
    mu_list all;
};

/* A model of which the worker may hold experts. */
typedef struct consignment {
    char name[MU_NAME_SIZE];
    uint64_t serial;    /* 0 for one that the registry never had */
    mu_time not_before; /* after a failure */
} consignment;

typedef struct courier {
    mu_list link;
    mu_couriers *couriers;
    char worker_id[MU_ID_SIZE];
    mu_channel *channel;
    mu_timer next;
    consignment *consignments;
    size_t count, capacity;
    bool busy;
    bool second_try; /* the last load could not reach the worker */
    size_t current;  /* the consignment of the call in flight */
} courier;

static void destroy_courier(courier *carrier) {
    mu_list_remove(&carrier->link);
    mu_timer_cancel(&carrier->next);
    mu_channel_drop(&carrier->channel);
    free(carrier->consignments);
    free(carrier);
}

MU_DEFINE_DROP(courier, destroy_courier);

static void wake(courier *carrier, mu_time when) {
    mu_timer_set(carrier->couriers->engine, &carrier->next, when);
}

static mu_status consign(courier *carrier, const char *name, uint64_t serial) {
    MU_TRY(MU_RESERVE(carrier->consignments, carrier->capacity, carrier->count + 1));
    consignment *added = &carrier->consignments[carrier->count++];
    *added = (consignment){.serial = serial};
    MU_SET_TEXT(added->name, name);
    return MU_OK;
}

/* NULL if the model is gone. */
static mu_placed *model_of(const courier *carrier, const consignment *item, size_t *share) {
    mu_placed *placed = mu_registry_named(carrier->couriers->registry, item->name);
    bool same = placed && placed->serial == item->serial;
    return same && mu_placed_find_share(placed, carrier->worker_id, share) ? placed : NULL;
}

static void note_problem(const courier *carrier, mu_placed *placed, size_t index,
                         mu_status problem) {
    mu_pb_share *share = placed->routes->model->shares[index];
    if (mu_text_equal(share->problem, problem.message))
        return;
    if (!mu_failed(mu_share_set_text(&share->problem, problem.message)) && mu_failed(problem))
        mu_log_write(&carrier->couriers->registry->log, MU_LOG_WARNING,
                     "worker %s cannot load '%s' again: %s", carrier->worker_id,
                     placed->routes->model->name, problem.message);
}

static void end_call(courier *carrier, mu_time pause) {
    carrier->busy = false;
    carrier->consignments[carrier->current].not_before = mu_now() + pause;
    wake(carrier, 0);
}

static void on_loaded(void *context, mu_status status, const mu_pb_load_reply *reply) {
    courier *carrier = context;
    carrier->second_try = status.code == MU_UNAVAILABLE && !carrier->second_try;
    if (carrier->second_try) {
        end_call(carrier, RECONNECT_INTERVAL);
        return;
    }
    size_t index = 0;
    mu_placed *placed = model_of(carrier, &carrier->consignments[carrier->current], &index);
    bool retry = placed && !mu_placed_is_loading(placed);
    end_call(carrier, retry && !reply ? RETRY_INTERVAL : 0);
    if (!placed)
        return;
    if (!reply && !retry) {
        mu_registry_abort(placed, mu_within(status, "worker %s (%s)", carrier->worker_id,
                                            mu_channel_address(carrier->channel)));
        return;
    }
    mu_pb_share *share = placed->routes->model->shares[index];
    note_problem(carrier, placed, index, status);
    if (reply && ++placed->delivered[index] == share->n_assignments)
        share->live = true;
    mu_placed_review(placed);
}

static void load_next_layer(courier *carrier, const mu_placed *placed, size_t index) {
    const mu_pb_model *model = placed->routes->model;
    const mu_pb_share *share = model->shares[index];
    mu_pb_load_request request =
        MU_PB(load_request, .model = model->name, .path = model->path,
              .fingerprint = model->manifest->fingerprint, .quantize = model->manifest->quantized,
              .n_assignments = 1, .assignments = &share->assignments[placed->delivered[index]]);
    uint64_t seconds = share->bytes / share->n_assignments / SLOWEST_BYTES_PER_SECOND;
    mu_status status = mu_rpc_worker_load_start(
        carrier->channel, &request, mu_now() + CALL_TIMEOUT + (mu_time)seconds * MU_SECOND,
        on_loaded, carrier, NULL);
    if (mu_failed(status))
        on_loaded(carrier, status, NULL);
}

static void on_unloaded(void *context, mu_status status, const mu_pb_unload_reply *reply) {
    courier *carrier = context;
    end_call(carrier, mu_failed(status) ? RETRY_INTERVAL : 0);
    if (reply)
        carrier->consignments[carrier->current] = carrier->consignments[--carrier->count];
}

static void unload(courier *carrier, consignment *item) {
    mu_status status =
        mu_rpc_worker_unload_start(carrier->channel, &MU_PB(unload_request, .model = item->name),
                                   mu_now() + CALL_TIMEOUT, on_unloaded, carrier, NULL);
    if (mu_failed(status))
        on_unloaded(carrier, status, NULL);
}

static bool has_consignment(const courier *carrier, uint64_t serial) {
    for (size_t i = 0; i < carrier->count; i++)
        if (carrier->consignments[i].serial == serial)
            return true;
    return false;
}

static mu_status consign_new_models(courier *carrier) {
    MU_LIST_EACH (at, &carrier->couriers->registry->models) {
        const mu_placed *placed = MU_OWNER(at, mu_placed, link);
        size_t share = 0;
        if (!has_consignment(carrier, placed->serial) &&
            mu_placed_find_share(placed, carrier->worker_id, &share))
            MU_TRY(consign(carrier, placed->routes->model->name, placed->serial));
    }
    return MU_OK;
}

/* Claims the courier for a consignment, or else has it woken when that is due. */
static bool claim(courier *carrier, size_t index) {
    mu_time due = carrier->consignments[index].not_before;
    if (due > mu_now()) {
        wake(carrier, due);
        return false;
    }
    carrier->busy = true;
    carrier->current = index;
    return true;
}

/* Unloading comes first, since a new model may need the memory or the name. */
static void do_next_errand(mu_timer *timer) {
    courier *carrier = MU_OWNER(timer, courier, next);
    size_t share = 0;
    if (carrier->busy)
        return;
    if (mu_failed(consign_new_models(carrier)))
        wake(carrier, mu_now() + RETRY_INTERVAL);
    for (size_t i = 0; i < carrier->count; i++) {
        if (model_of(carrier, &carrier->consignments[i], &share))
            continue;
        if (claim(carrier, i))
            unload(carrier, &carrier->consignments[i]);
        return;
    }
    for (size_t i = 0; i < carrier->count; i++) {
        const mu_placed *placed = model_of(carrier, &carrier->consignments[i], &share);
        if (placed &&
            placed->delivered[share] < placed->routes->model->shares[share]->n_assignments &&
            claim(carrier, i)) {
            load_next_layer(carrier, placed, share);
            return;
        }
    }
}

/* What the worker holds of a model, or NULL. */
static const mu_pb_held_model *held_by(const mu_roster_entry *worker, const mu_pb_model *model) {
    for (size_t i = 0; i < worker->hello->n_models; i++) {
        const mu_pb_held_model *held = worker->hello->models[i];
        if (held->managed && held->manifest && mu_text_equal(held->name, model->name) &&
            mu_text_equal(held->manifest->fingerprint, model->manifest->fingerprint))
            return held;
    }
    return NULL;
}

/* `previous`, which may be NULL, went on delivering after the worker listed what it held. */
static mu_status hire_courier(mu_couriers *couriers, const mu_roster_entry *worker,
                              const courier *previous) {
    MU_SCOPED(courier_drop) courier *carrier = NULL;
    MU_TRY(MU_NEW(carrier));
    *carrier = (courier){.couriers = couriers, .next.fire = do_next_errand};
    MU_SET_TEXT(carrier->worker_id, worker->id);
    MU_TRY(mu_channel_open(couriers->engine, couriers->credentials, worker->id,
                           worker->hello->address, &carrier->channel));
    for (size_t i = 0; i < worker->hello->n_models; i++) {
        const mu_pb_held_model *held = worker->hello->models[i];
        const mu_placed *placed = mu_registry_named(couriers->registry, held->name);
        bool current = placed && held_by(worker, placed->routes->model);
        if (held->managed)
            MU_TRY(consign(carrier, held->name, current ? placed->serial : 0));
    }
    for (size_t i = 0; previous && i < previous->count; i++)
        if (!has_consignment(carrier, previous->consignments[i].serial))
            MU_TRY(
                consign(carrier, previous->consignments[i].name, previous->consignments[i].serial));
    wake(carrier, 0);
    mu_list_append(&couriers->all, &MU_TAKE(carrier)->link);
    return MU_OK;
}

/* A share that seems whole serves at once. Its layers are still sent again, which costs a worker
 * that holds them nothing, and mends one that only seemed to. */
static void reset_share(mu_placed *placed, size_t index, const mu_roster_entry *worker) {
    mu_pb_share *share = placed->routes->model->shares[index];
    const mu_pb_held_model *held = held_by(worker, placed->routes->model);
    placed->delivered[index] = 0;
    share->live = worker->presence.serving &&
                  !mu_failed(mu_share_set_text(&share->address, worker->hello->address)) && held &&
                  held->expert_count >= share->expert_count;
    mu_placed_review(placed);
}

static void on_worker(void *context, const mu_roster_entry *worker, mu_effect effect) {
    mu_couriers *couriers = context;
    MU_SCOPED(courier_drop) courier *previous = NULL;
    MU_LIST_EACH (at, &couriers->all)
        if (mu_text_equal(MU_OWNER(at, courier, link)->worker_id, worker->id))
            previous = MU_OWNER(at, courier, link);
    mu_status trouble = effect == MU_EFFECT_ARRIVED
                            ? hire_courier(couriers, worker, previous)
                            : MU_ERROR(MU_UNAVAILABLE, "worker %s (%s) is gone", worker->id,
                                       worker->hello->address);
    MU_LIST_EACH (at, &couriers->registry->models) {
        mu_placed *placed = MU_OWNER(at, mu_placed, link);
        size_t share = 0;
        if (!mu_placed_find_share(placed, worker->id, &share))
            continue;
        if (mu_failed(trouble) && mu_placed_is_loading(placed))
            mu_registry_abort(placed, trouble);
        else
            reset_share(placed, share, worker);
    }
    /* One that leaves in good order still answers what it has in hand. */
    bool leaving = effect == MU_EFFECT_GONE && worker->presence.contact == MU_CONTACT_LEFT;
    if (mu_failed(trouble) && !leaving)
        mu_router_forget(couriers->router, worker->id, trouble);
}

static void on_registry(void *context) {
    MU_LIST_EACH (at, &((mu_couriers *)context)->all)
        wake(MU_OWNER(at, courier, link), 0);
}

mu_status mu_couriers_create(mu_engine *engine, const mu_credentials *credentials,
                             mu_roster *roster, mu_registry *registry, mu_router *router,
                             mu_couriers **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_couriers){.engine = engine,
                          .credentials = credentials,
                          .roster = roster,
                          .registry = registry,
                          .router = router};
    mu_list_init(&(*out)->all);
    roster->observer = on_worker;
    roster->observer_context = *out;
    registry->changed = on_registry;
    registry->changed_context = *out;
    return MU_OK;
}

void mu_couriers_destroy(mu_couriers *couriers) {
    couriers->roster->observer = NULL;
    couriers->registry->changed = NULL;
    MU_LIST_EACH (at, &couriers->all)
        destroy_courier(MU_OWNER(at, courier, link));
    free(couriers);
}
