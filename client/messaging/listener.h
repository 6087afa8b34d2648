/* Taking calls from peers, and making endpoints of them. */
#ifndef MU_CLIENT_MESSAGING_LISTENER_H
#define MU_CLIENT_MESSAGING_LISTENER_H

#include "client/messaging/messenger.h"

/* At the helm. With no `connected` it takes only the ranks of its job, in pairs. */
MU_MUST_USE mu_status mu_listener_create(mu_messenger *messenger,
                                         const mu_listener_options *options, mu_listener **out);

/* For an engine that is closing: no more peers come; and, at the helm once no endpoint is live, the
 * listeners go. */
void mu_listeners_deafen(mu_messenger *messenger);
void mu_listeners_destroy(mu_messenger *messenger);

#endif
