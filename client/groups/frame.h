/* What passes over a member's channel. groups.proto has the format, and the reasons for the sizes.
 */
#ifndef MU_CLIENT_GROUPS_FRAME_H
#define MU_CLIENT_GROUPS_FRAME_H

#include <string.h>

#include "base/memory.h"
#include "messages.h"

#define MU_INPUT_CHUNK (256 * MU_KIB)
#define MU_INPUT_WINDOW (2 * MU_MIB)

enum {
    MU_FRAME_HEADER_BYTES = 12
};

typedef struct mu_frame_header {
    uint32_t kind; /* a mu_pb_frame_kind */
    uint64_t size;
} mu_frame_header;

/* Muster runs on little-endian machines only. */
static inline void mu_frame_header_write(mu_frame_header header, uint8_t *out) {
    memcpy(out, &header.kind, sizeof header.kind);
    memcpy(out + sizeof header.kind, &header.size, sizeof header.size);
}

static inline mu_frame_header mu_frame_header_read(const uint8_t *bytes) {
    mu_frame_header header;
    memcpy(&header.kind, bytes, sizeof header.kind);
    memcpy(&header.size, bytes + sizeof header.kind, sizeof header.size);
    return header;
}

#endif
