/* How two ends of a call find out that they share a host and a user, and come to share memory.
 *
 * The caller listens on an abstract unix socket with a random name, and sends that name and a
 * secret over TLS. A server that can connect to it, and finds its own user there, sends the secret
 * back with a memory file. Neither end waits for the other: the caller looks once the server has
 * said, again over TLS, that it has done so. */
#ifndef MU_RPC_HANDOVER_H
#define MU_RPC_HANDOVER_H

#include "base/memory.h"

/* In hexadecimal: the name, and then the secret. */
typedef struct mu_invitation {
    char text[65];
} mu_invitation;

/* What both ends come away with. */
typedef struct mu_handover {
    int socket; /* does not block */
    void *memory;
} mu_handover;

/* False if the environment forbids it. */
bool mu_handover_is_allowed(void);

/* For the caller. */
MU_MUST_USE mu_status mu_handover_invite(mu_invitation *invitation, int *listener);
MU_MUST_USE mu_status mu_handover_receive(int listener, const mu_invitation *invitation,
                                          size_t size, mu_handover *out);

/* For the server. The memory is `size` zero bytes, to be released with munmap. */
MU_MUST_USE mu_status mu_handover_give(const mu_invitation *invitation, size_t size,
                                       mu_handover *out);

#endif
