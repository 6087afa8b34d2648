#include "rpc/protocol.h"

#include "base/memory.h"

mu_status mu_protocol_agree(const char *us, const char *them, const mu_pb_protocol_range *theirs,
                            uint32_t *out) {
    uint32_t oldest = theirs && theirs->oldest ? theirs->oldest : 1;
    uint32_t newest = theirs && theirs->newest ? theirs->newest : oldest;
    *out = MU_MIN(newest, MU_PROTOCOL_NEWEST);
    if (*out < MU_MAX(oldest, MU_PROTOCOL_OLDEST))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "no protocol version in common: the %s speaks %u to %u, and the %s "
                        "(Muster " MU_VERSION ") speaks %d to %d; upgrade the older one",
                        them, oldest, newest, us, MU_PROTOCOL_OLDEST, MU_PROTOCOL_NEWEST);
    return MU_OK;
}
