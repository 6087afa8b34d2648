#include "coordinator/experts/registry.h"

#include <string.h>

#include "base/text.h"
#include "coordinator/experts/portrait.h"
#include "services.h"

/* Reviews take no more than one part in so many of the engine's time, once they are slow. */
#define REST_FACTOR 10
#define SLOW_REVIEW MU_MILLISECOND
#define RETRY_INTERVAL MU_SECOND

typedef struct waiter {
    mu_list link;
    mu_request *request;
} waiter;

static mu_request *pop_waiter(mu_placed *placed) {
    mu_list *link = mu_list_pop(&placed->waiters);
    if (!link)
        return NULL;
    MU_SCOPED(mu_free_drop) waiter *first = MU_OWNER(link, waiter, link);
    return first->request;
}

void mu_placed_destroy(mu_placed *placed) {
    mu_list_remove(&placed->link);
    mu_timer_cancel(&placed->review);
    if (placed->saving)
        mu_commit_disown(placed->saving);
    mu_routes_drop(&placed->routes);
    mu_ledger_clear(&placed->ledger);
    free(placed);
}

static void review(mu_timer *timer);

mu_status mu_placed_create(mu_registry *registry, const mu_pb_model *model, mu_placed **out) {
    MU_SCOPED(mu_placed_drop) mu_placed *placed = NULL;
    MU_TRY(MU_NEW(placed));
    placed->registry = registry;
    placed->serial = ++registry->last_serial;
    placed->review.fire = review;
    mu_list_init(&placed->waiters);
    MU_TRY(mu_ledger_open(model, &placed->ledger));
    MU_TRY(mu_routes_create(model, &placed->routes));
    *out = MU_TAKE(placed);
    return MU_OK;
}

/* Of what a router goes by. */
static mu_status digest_routes(const mu_placed *placed, mu_checksum *out) {
    const mu_ledger *ledger = &placed->ledger;
    MU_SCOPED(mu_hasher_drop) mu_hasher *hasher = NULL;
    MU_TRY(mu_hasher_create(&hasher));
    for (size_t i = 0; i < ledger->stake_count; i++) {
        const mu_stake *stake = ledger->stakes[i];
        mu_hasher_add(hasher, stake->address.text, strlen(stake->address.text));
        mu_hasher_add(hasher, (uint64_t[]){stake->attendance, stake->speed}, 2 * sizeof(uint64_t));
        mu_hasher_add(hasher, stake->copies, ledger->places);
    }
    *out = mu_hasher_checksum(hasher);
    return MU_OK;
}

static mu_status publish(mu_placed *placed) {
    mu_checksum digest;
    MU_TRY(mu_ledger_review(&placed->ledger));
    MU_TRY(digest_routes(placed, &digest));
    if (mu_text_equal(digest.text, placed->published.text))
        return MU_OK;
    MU_SCOPED(mu_pb_drop) mu_pb_model *table = NULL;
    MU_TRY(mu_portray(placed, MU_DETAIL_ROUTES, &table));
    table->version = ++placed->registry->last_version;
    MU_TRY(mu_routes_update(placed->routes, table));
    placed->published = digest;
    return MU_OK;
}

static mu_status restore(mu_registry *registry, const mu_pb_model *model, mu_time excused_until) {
    mu_placed *placed = NULL;
    MU_TRY(mu_placed_create(registry, model, &placed));
    mu_list_append(&registry->models, &placed->link);
    for (size_t i = 0; i < placed->ledger.stake_count; i++)
        placed->ledger.stakes[i]->excused_until = excused_until;
    placed->has_checkpoint = true;
    return publish(placed);
}

mu_status mu_registry_open(mu_engine *engine, mu_store *store, mu_log log, mu_time excused_until,
                           mu_registry **out) {
    MU_SCOPED(mu_registry_drop) mu_registry *registry = NULL;
    MU_TRY(MU_NEW(registry));
    /* No version is one that a client may have from before a restart. */
    *registry = (mu_registry){.engine = engine,
                              .store = store,
                              .log = log,
                              .last_version = (uint64_t)mu_unix_now() << 20 |
                                              ((uint64_t)mu_now() >> 10 & 0xFFFFF)};
    mu_list_init(&registry->models);
    for (size_t i = 0; i < mu_store_count(store, MU_TABLE_MODELS); i++) {
        const mu_pb_model *model = mu_store_at(store, MU_TABLE_MODELS, i);
        MU_TRY(mu_within(restore(registry, model, excused_until), "the stored model '%s'",
                         model->name));
    }
    *out = MU_TAKE(registry);
    return MU_OK;
}

void mu_registry_close(mu_registry *registry) {
    registry->changed = NULL;
    MU_LIST_EACH (at, &registry->models)
        mu_registry_remove(MU_OWNER(at, mu_placed, link), MU_SHUTTING_DOWN("coordinator"));
    free(registry);
}

mu_placed *mu_registry_named(const mu_registry *registry, const char *name) {
    MU_LIST_EACH (at, &registry->models)
        if (mu_text_equal(mu_placed_name(MU_OWNER(at, mu_placed, link)), name))
            return MU_OWNER(at, mu_placed, link);
    return NULL;
}

mu_status mu_registry_resolve(const mu_registry *registry, const mu_identity *caller,
                              const char *name, mu_placed **out) {
    const mu_list *all = &registry->models;
    name = mu_identity_choose_model(caller, name);
    MU_TRY(mu_identity_check_model(caller, name));
    if (!*name && mu_list_is_empty(all))
        return MU_ERROR(MU_NOT_FOUND, "there is no model; see 'muster model load --help'");
    if (!*name && all->next != all->previous)
        return MU_ERROR(MU_INVALID_ARGUMENT, "several models are loaded: name one");
    *out = *name ? mu_registry_named(registry, name) : MU_OWNER(all->next, mu_placed, link);
    if (!*out)
        return MU_ERROR(MU_NOT_FOUND, "there is no model '%.200s'; see 'muster model list'", name);
    return MU_OK;
}

static void announce_change(const mu_registry *registry, bool come_or_gone) {
    if (registry->changed)
        registry->changed(registry->changed_context, come_or_gone);
}

mu_status mu_registry_begin(mu_placed *placed, mu_request *request) {
    mu_registry *registry = placed->registry;
    placed->loading = true;
    MU_TRY(publish(placed));
    MU_TRY(mu_placed_await(placed, request));
    mu_list_append(&registry->models, &placed->link);
    const mu_pb_model *model = placed->routes->model;
    mu_log_write(&registry->log, MU_LOG_INFO, "loading '%s', %s, on %zu workers", model->name,
                 mu_format_bytes(model->bytes).text, model->n_shares);
    announce_change(registry, true);
    return MU_OK;
}

void mu_registry_remove(mu_placed *placed, mu_status reason) {
    const mu_registry *registry = placed->registry;
    for (mu_request *request; (request = pop_waiter(placed));)
        mu_request_fail(request, reason);
    mu_placed_destroy(placed);
    announce_change(registry, true);
}

void mu_registry_abort(mu_placed *placed, mu_status reason) {
    const mu_registry *registry = placed->registry;
    const char *name = mu_placed_name(placed);
    mu_log_write(&registry->log, MU_LOG_WARNING, "cannot load '%s': %s", name, reason.message);
    if (placed->saving &&
        mu_failed(mu_store_write(registry->store, &(mu_change){MU_TABLE_MODELS, name, NULL}, 1,
                                 NULL, NULL, NULL)))
        mu_log_write(&registry->log, MU_LOG_WARNING, "'%s' will be back after a restart", name);
    mu_registry_remove(placed, reason);
}

static mu_pb_load_model_progress progress_of(const mu_placed *placed) {
    mu_pb_load_model_progress progress = MU_PB(load_model_progress);
    for (size_t i = 0; i < placed->ledger.stake_count; i++) {
        const mu_stake_sums *sums = &placed->ledger.stakes[i]->sums;
        progress.total_bytes += sums->wanted_bytes;
        progress.loaded_bytes += sums->wanted_bytes - (placed->loading ? sums->awaited_bytes : 0);
    }
    return progress;
}

static void answer_loaded(const mu_placed *placed, mu_request *request) {
    mu_pb_load_model_progress progress = progress_of(placed);
    mu_status status = mu_portray(placed, MU_DETAIL_ROUTES, &progress.model);
    if (mu_failed(status))
        mu_request_fail(request, status);
    else
        mu_rpc_coordinator_load_model_reply(request, &progress);
    mu_pb_drop(&progress.model);
}

static void stop_waiting(void *context, mu_request *request) {
    MU_SCOPED(mu_free_drop) waiter *gone = context;
    mu_list_remove(&gone->link);
    mu_request_fail(request, MU_CALLER_HAS_LEFT);
}

mu_status mu_placed_await(mu_placed *placed, mu_request *request) {
    if (!placed->loading) {
        answer_loaded(placed, request);
        return MU_OK;
    }
    waiter *added = NULL;
    MU_TRY(MU_NEW(added));
    added->request = request;
    mu_list_append(&placed->waiters, &added->link);
    mu_request_watch(request, stop_waiting, added);
    mu_pb_load_model_progress progress = progress_of(placed);
    mu_rpc_coordinator_load_model_report(request, &progress);
    return MU_OK;
}

/* A plan that was not stored costs some moves after a restart, but a model must be. */
static void on_saved(void *context, mu_status outcome) {
    mu_placed *placed = context;
    const mu_log *log = &placed->registry->log;
    placed->saving = NULL;
    if (mu_failed(outcome) && placed->loading) {
        mu_registry_abort(placed, outcome);
        return;
    }
    if (mu_failed(outcome))
        mu_log_write(log, MU_LOG_WARNING, "cannot store the placement of '%s': %s",
                     mu_placed_name(placed), outcome.message);
    if (placed->loading)
        mu_log_write(log, MU_LOG_INFO, "'%s' is loaded", mu_placed_name(placed));
    placed->loading = false;
    for (mu_request *request; (request = pop_waiter(placed));)
        answer_loaded(placed, request);
    mu_placed_touch(placed);
}

static mu_status save(mu_placed *placed) {
    MU_SCOPED(mu_pb_drop) mu_pb_model *record = NULL;
    placed->unsaved = false;
    MU_TRY(mu_portray(placed, MU_DETAIL_PLAN, &record));
    return mu_store_write(placed->registry->store,
                          &(mu_change){MU_TABLE_MODELS, record->name, record}, 1, on_saved, placed,
                          &placed->saving);
}

static void review(mu_timer *timer) {
    mu_placed *placed = MU_OWNER(timer, mu_placed, review);
    mu_time started = mu_now();
    mu_status status = publish(placed);
    bool due = placed->loading ? placed->ledger.degraded == 0 : placed->unsaved;
    if (!mu_failed(status) && due && !placed->saving)
        status = save(placed);
    mu_pb_load_model_progress progress = progress_of(placed);
    MU_LIST_EACH (at, &placed->waiters)
        mu_rpc_coordinator_load_model_report(MU_OWNER(at, waiter, link)->request, &progress);
    mu_time took = mu_now() - started;
    placed->rested = mu_failed(status)    ? started + RETRY_INTERVAL
                     : took < SLOW_REVIEW ? 0
                                          : started + REST_FACTOR * took;
    if (mu_failed(status))
        mu_placed_touch(placed);
    announce_change(placed->registry, false);
}

void mu_placed_touch(mu_placed *placed) {
    mu_timer_set(placed->registry->engine, &placed->review, placed->rested);
}
