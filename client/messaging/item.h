/* The items of a parcel, and the numbers that items.proto fixes. */
#ifndef MU_CLIENT_MESSAGING_ITEM_H
#define MU_CLIENT_MESSAGING_ITEM_H

#include "base/memory.h"
#include "messages.h"

#define MU_PEER_PROTOCOL 1
#define MU_EAGER_BYTES (64 * MU_KIB)
#define MU_WINDOW_BYTES MU_MIB
#define MU_ITEM_COST ((size_t)256)

/* As it is on the wire. */
typedef struct mu_item {
    uint32_t kind, detail;
    uint64_t tag, size;
} mu_item;

_Static_assert(sizeof(mu_item) == 24, "an item's header has no padding");

static inline bool mu_item_is_offer(const mu_item *item) {
    return item->kind == MU_PB_ITEM_KIND_TAGGED_OFFER || item->kind == MU_PB_ITEM_KIND_ACTIVE_OFFER;
}

static inline bool mu_item_is_active(const mu_item *item) {
    return item->kind == MU_PB_ITEM_KIND_ACTIVE || item->kind == MU_PB_ITEM_KIND_ACTIVE_OFFER;
}

/* Of a message or an offer: the bytes that come with it, and the credit that it takes. */
static inline size_t mu_item_body(const mu_item *item) {
    return mu_item_is_offer(item) ? 0 : item->size;
}

static inline size_t mu_item_cost(const mu_item *item) {
    return MU_ITEM_COST + mu_item_body(item);
}

#endif
