/* The memory of messages that have come before their receive.
 *
 * Each is charged to the engine's pool if there is room, and its sender then has its credit back.
 * Otherwise it is held on that credit until there is. So senders whose messages are not being
 * received come to wait, and others go on. */
#ifndef MU_CLIENT_MESSAGING_BACKLOG_H
#define MU_CLIENT_MESSAGING_BACKLOG_H

#include "client/messaging/inflow.h"

struct mu_arrival {
    mu_have have;
    mu_list link;      /* among its endpoint's, or the orphans */
    mu_list overflow;  /* linked while it is held on credit */
    mu_list unhandled; /* in place of `have`, if it has a handler */
    mu_endpoint *from; /* NULL once that has gone */
    int64_t rank;
    mu_item item;
    uint64_t offer; /* its number, or 0 if its bytes are here */
    mu_index_entry by_offer;
    uint8_t bytes[];
};

/* The caller fills in the bytes. */
MU_MUST_USE mu_status mu_backlog_hold(mu_endpoint *from, const mu_item *item, uint64_t offer,
                                      mu_arrival **out);

/* Takes it out of every list, and frees it. */
void mu_backlog_release(mu_messenger *messenger, mu_arrival *arrival);

/* Keeps the messages of an endpoint that is going, in the pool even if that overfills it. */
void mu_backlog_adopt(mu_endpoint *endpoint);

/* Fails while it is overfull, since each new endpoint could add to that. */
MU_MUST_USE mu_status mu_backlog_check_room(const mu_messenger *messenger);

/* Once every endpoint has gone. */
void mu_backlog_clear(mu_messenger *messenger);

#endif
