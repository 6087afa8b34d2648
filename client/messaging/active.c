#include "client/messaging/active.h"

#include <inttypes.h>
#include <string.h>

#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/messaging/backlog.h"
#include "client/messaging/endpoint.h"
#include "tensor/checksum.h"

/* A handler or an allocator. */
typedef struct registration {
    mu_list link;
    mu_index_entry entry;
    mu_active_handler *handler;
    void *context;
    mu_allocator allocator;
} registration;

uint64_t mu_active_key(const char *owner, uint64_t id) {
    return mu_hash_of(owner, strlen(owner), id) | 1;
}

static const registration *find(mu_index *index, uint64_t key) {
    const mu_index_entry *found = mu_index_find(index, (mu_index_key){key, 0});
    return found ? MU_OWNER(found, registration, entry) : NULL;
}

static mu_status add(mu_messenger *messenger, mu_index *index, uint64_t key, registration value) {
    registration *added = NULL;
    MU_TRY(MU_NEW(added));
    *added = value;
    mu_list_append(&messenger->registrations, &added->link);
    mu_index_add(index, &added->entry, (mu_index_key){key, 0});
    return MU_OK;
}

void mu_active_clear(mu_messenger *messenger) {
    for (mu_list *link; (link = mu_list_pop(&messenger->registrations));)
        free(MU_OWNER(link, registration, link));
    mu_index_clear(&messenger->handlers);
    mu_index_clear(&messenger->allocators);
}

static void *allocate_plainly(void *context, size_t size) {
    (void)context;
    return malloc(size);
}

static void release_plainly(void *context, void *data) {
    (void)context;
    free(data);
}

bool mu_active_allocate(mu_transfer *receive, const mu_item *item) {
    static const mu_allocator plain = {.allocate = allocate_plainly, .release = release_plainly};
    mu_index *allocators = &receive->messenger->allocators;
    receive->info.memory = find(allocators, item->detail) ? item->detail : 0;
    const registration *found = find(allocators, receive->info.memory);
    const mu_allocator *allocator = found ? &found->allocator : &plain;
    receive->size = item->size;
    if (item->size == 0)
        return true;
    if (!(receive->buffer = allocator->allocate(allocator->context, item->size)))
        return false;
    receive->info.data = receive->buffer;
    receive->release = allocator->release;
    receive->release_context = allocator->context;
    return true;
}

mu_status mu_active_register_allocator(mu_engine *engine, uint32_t memory,
                                       const mu_allocator *allocator) {
    mu_messenger *messenger = mu_messenger_of(engine);
    registration wanted = {0};
    MU_TRY(mu_read_sized(allocator, &wanted.allocator, sizeof wanted.allocator));
    if (!wanted.allocator.allocate || !wanted.allocator.release)
        return MU_ERROR(MU_INVALID_ARGUMENT, "an allocator needs both `allocate` and `release`");
    MU_ENTER(messenger);
    if (find(&messenger->allocators, memory))
        return MU_ERROR(MU_ALREADY_EXISTS, "memory kind %u has an allocator already", memory);
    return add(messenger, &messenger->allocators, memory, wanted);
}

static mu_status handle(mu_messenger *messenger, mu_arrival *arrival) {
    const registration *found = find(&messenger->handlers, arrival->item.tag);
    mu_transfer *receive = NULL;
    MU_TRY(mu_transfer_create(messenger, MU_RECEIVE, &receive));
    receive->active = receive->internal = true;
    receive->handler = found->handler;
    receive->context = found->context;
    mu_transfer_enlist(receive, NULL);
    mu_inflow_deliver(arrival, receive);
    return MU_OK;
}

bool mu_active_claim(mu_messenger *messenger, mu_arrival *arrival) {
    if (!mu_item_is_active(&arrival->item) || !find(&messenger->handlers, arrival->item.tag))
        return false;
    mu_list_append(&arrival->from->in.unhandled, &arrival->unhandled);
    mu_endpoint_stir(arrival->from);
    return true;
}

void mu_active_serve(mu_endpoint *endpoint) {
    mu_inflow *in = &endpoint->in;
    for (mu_list *link; !in->handling && (link = mu_list_pop(&in->unhandled));)
        endpoint->starved |=
            mu_failed(handle(endpoint->messenger, MU_OWNER(link, mu_arrival, unhandled)));
}

mu_status mu_active_register(mu_engine *engine, const char *owner, uint64_t id,
                             mu_active_handler *handler, void *context) {
    if (!mu_text_is_set(owner) || !handler)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a handler needs an owner's name and a function");
    mu_messenger *messenger = mu_messenger_of(engine);
    uint64_t key = mu_active_key(owner, id);
    MU_ENTER(messenger);
    if (find(&messenger->handlers, key))
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "owner '%.200s' has a handler with the id %" PRIu64 " already", owner, id);
    MU_TRY(add(messenger, &messenger->handlers, key,
               (registration){.handler = handler, .context = context}));
    mu_pattern its_own = {key, MU_EXACT_TAG, MU_ANY_SOURCE};
    for (mu_have *have; (have = mu_matcher_find_have(&messenger->active, its_own));) {
        mu_arrival *arrival = MU_OWNER(have, mu_arrival, have);
        mu_matcher_remove_have(&messenger->active, have);
        if (arrival->from)
            mu_active_claim(messenger, arrival);
        else
            MU_TRY(handle(messenger, arrival));
    }
    return MU_OK;
}
