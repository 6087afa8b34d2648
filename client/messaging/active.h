/* The handlers and allocators of active messages. */
#ifndef MU_CLIENT_MESSAGING_ACTIVE_H
#define MU_CLIENT_MESSAGING_ACTIVE_H

#include "client/messaging/inflow.h"

/* A handler's name on the wire, which is never 0. */
uint64_t mu_active_key(const char *owner, uint64_t id);

/* Gives a receive a buffer for `item`. False if there is no room. */
MU_MUST_USE bool mu_active_allocate(mu_transfer *receive, const mu_item *item);

/* If the message has a handler, queues it for that on its endpoint. */
bool mu_active_claim(mu_messenger *messenger, mu_arrival *arrival);

/* Starts on the messages that are queued so, as far as the first large one. */
void mu_active_serve(mu_endpoint *endpoint);

/* Forgets every handler and allocator. */
void mu_active_clear(mu_messenger *messenger);

#endif
