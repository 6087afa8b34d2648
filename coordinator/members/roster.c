#include "coordinator/members/roster.h"

#include "base/text.h"

/* For a worker that does not say its speed. */
#define USUAL_CORE_SPEED (8 * MU_GIB)

mu_status mu_roster_open(const mu_store *store, mu_log log, mu_roster **out) {
    MU_SCOPED(mu_roster_drop) mu_roster *roster = NULL;
    MU_TRY(MU_NEW(roster));
    roster->log = log;
    mu_list_init(&roster->entries);
    mu_list_init(&roster->observers);
    for (size_t i = 0; i < mu_store_count(store, MU_TABLE_WORKERS); i++) {
        const mu_pb_worker_record *record = mu_store_at(store, MU_TABLE_WORKERS, i);
        if (!record->hello || !record->hello->hardware)
            return MU_ERROR(MU_DATA_LOSS, "the stored record of worker %s is damaged", record->id);
        mu_roster_entry *worker = NULL;
        MU_TRY(mu_roster_record_hello(roster, record->id, record->hello, &worker));
        worker->presence.paused = record->paused;
        worker->presence.draining = record->draining;
    }
    *out = MU_TAKE(roster);
    return MU_OK;
}

static void destroy_entry(mu_roster_entry *worker) {
    mu_list_remove(&worker->link);
    mu_pb_drop(&worker->hello);
    mu_pb_drop(&worker->heartbeat);
    free(worker);
}

void mu_roster_close(mu_roster *roster) {
    MU_LIST_EACH (at, &roster->entries)
        destroy_entry(MU_OWNER(at, mu_roster_entry, link));
    mu_index_clear(&roster->index);
    free(roster);
}

mu_roster_entry *mu_roster_find(const mu_roster *roster, const char *id) {
    mu_index_entry *found = mu_index_find(&roster->index, mu_index_key_of(id));
    return found ? MU_OWNER(found, mu_roster_entry, by_id) : NULL;
}

size_t mu_roster_count_serving(const mu_roster *roster) {
    size_t count = 0;
    MU_LIST_EACH (at, &roster->entries)
        count += MU_OWNER(at, mu_roster_entry, link)->presence.serving;
    return count;
}

mu_status mu_roster_record_hello(mu_roster *roster, const char *id,
                                 const mu_pb_hello_request *hello, mu_roster_entry **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_hello_request *copy = NULL;
    MU_TRY(MU_PB_CLONE(copy, hello));
    mu_roster_entry *worker = mu_roster_find(roster, id);
    if (!worker) {
        MU_TRY(MU_NEW(worker));
        MU_SET_TEXT(worker->id, id);
        mu_list_append(&roster->entries, &worker->link);
        mu_index_add(&roster->index, &worker->by_id, mu_index_key_of(worker->id));
    }
    mu_pb_drop(&worker->hello);
    worker->hello = MU_TAKE(copy);
    worker->speed = hello->hardware->speed ? hello->hardware->speed
                                           : MU_MAX(hello->hardware->cores, 1) * USUAL_CORE_SPEED;
    mu_pb_drop(&worker->heartbeat);
    *out = worker;
    return MU_OK;
}

void mu_roster_announce(const mu_roster *roster, const mu_roster_entry *worker, mu_effect effect) {
    static const char *const departures[] = {
        [MU_CONTACT_LEFT] = "has left",
        [MU_CONTACT_LOST] = "is dead: its heartbeats stopped",
        [MU_CONTACT_DIALLING] = "has moved",
        [MU_CONTACT_UNREACHABLE] = "cannot be reached",
    };
    if (effect == MU_EFFECT_NONE)
        return;
    mu_contact contact = worker->presence.contact;
    if (effect != MU_EFFECT_CHANGED)
        mu_log_write(&roster->log, contact == MU_CONTACT_LOST ? MU_LOG_WARNING : MU_LOG_INFO,
                     "worker %s (%s, %s) %s", worker->id, worker->hello->host_name,
                     worker->hello->address,
                     effect == MU_EFFECT_ARRIVED ? "is serving" : departures[contact]);
    MU_LIST_EACH (at, &roster->observers) {
        mu_roster_observer *observer = MU_OWNER(at, mu_roster_observer, link);
        observer->notify(observer, worker, effect);
    }
}

void mu_roster_remove(mu_roster *roster, mu_roster_entry *worker) {
    mu_roster_announce(roster, worker, mu_presence_remove(&worker->presence));
    mu_index_remove(&roster->index, &worker->by_id);
    destroy_entry(worker);
}

/* It points to `hello`. */
static mu_pb_worker_record record_of(const mu_roster_entry *worker, mu_pb_hello_request *hello) {
    *hello = *worker->hello;
    hello->n_models = 0;
    hello->public_key = NULL;
    return MU_PB(worker_record, .id = (char *)worker->id, .hello = hello,
                 .paused = worker->presence.paused, .draining = worker->presence.draining);
}

mu_status mu_roster_save(mu_store *store, const mu_roster_entry *worker,
                         void (*done)(void *context, mu_status outcome), void *context,
                         mu_commit **out) {
    mu_pb_hello_request hello;
    mu_pb_worker_record record = record_of(worker, &hello);
    return mu_store_write(store, &(mu_change){MU_TABLE_WORKERS, worker->id, &record}, 1, done,
                          context, out);
}

mu_status mu_roster_save_and_reply(mu_store *store, const mu_roster_entry *worker,
                                   mu_request *request, const ProtobufCMessage *reply) {
    mu_pb_hello_request hello;
    mu_pb_worker_record record = record_of(worker, &hello);
    return mu_store_write_and_reply(store, &(mu_change){MU_TABLE_WORKERS, worker->id, &record}, 1,
                                    request, reply);
}

mu_status mu_roster_describe(const mu_roster *roster, mu_messages *out) {
    MU_LIST_EACH (at, &roster->entries) {
        mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        const mu_pb_hello_request *hello = worker->hello;
        const mu_pb_heartbeat_request *heartbeat = worker->heartbeat;
        mu_pb_worker_info info = MU_PB(
            worker_info, .id = worker->id, .state = mu_presence_state(&worker->presence),
            .address = hello->address, .host_name = hello->host_name, .pid = hello->pid,
            .release = hello->release, .hardware = hello->hardware,
            .usage = heartbeat && heartbeat->usage ? heartbeat->usage : &MU_PB(usage),
            .counters = heartbeat && heartbeat->counters ? heartbeat->counters : &MU_PB(counters),
            .problem = worker->problem.message, .clock_offset_ms = worker->clock_offset_ms,
            .certificate_expires = worker->certificate_expires);
        MU_TRY(mu_messages_add(out, &info.base));
    }
    return MU_OK;
}
