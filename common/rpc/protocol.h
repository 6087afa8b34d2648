/* The version of muster.v1's behaviour that two sides agree on. */
#ifndef MU_RPC_PROTOCOL_H
#define MU_RPC_PROTOCOL_H

#include "base/clock.h"
#include "base/status.h"
#include "messages.h"

/* A release keeps speaking the newest version of the release before it. */
enum {
    MU_PROTOCOL_OLDEST = 1,
    MU_PROTOCOL_NEWEST = 1
};

#define MU_PROTOCOL_RANGE \
    MU_PB(protocol_range, .oldest = MU_PROTOCOL_OLDEST, .newest = MU_PROTOCOL_NEWEST)

/* A server's, and also gRPC's own for a connection that it makes. */
#define MU_HANDSHAKE_TIMEOUT (20 * MU_SECOND)

/* The newest version in common with `theirs`, which may be NULL. A refusal names both sides. */
MU_MUST_USE mu_status mu_protocol_agree(const char *us, const char *them,
                                        const mu_pb_protocol_range *theirs, uint32_t *out);

#endif
