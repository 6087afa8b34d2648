/* One rank's contribution to one part of a collective call. collective.proto has the fields. */
#ifndef MU_TENSOR_PIECE_H
#define MU_TENSOR_PIECE_H

#include <muster/dtype.h>
#include <muster/method.h>
#include <muster/op.h>

#include "base/blob.h"

enum {
    MU_MAX_WORLD_SIZE = 4096,
    MU_DEFAULT_JOB_TIMEOUT = 300, /* seconds, as is the next */
    MU_LONGEST_JOB_TIMEOUT = 30 * 86400,
    MU_REASON_SIZE = 401
};

#define MU_MAX_PART_BYTES MU_MIB

typedef struct mu_position {
    uint64_t sequence, part;
} mu_position;

static inline bool mu_position_before(mu_position a, mu_position b) {
    return a.sequence != b.sequence ? a.sequence < b.sequence : a.part < b.part;
}

static inline bool mu_position_equal(mu_position a, mu_position b) {
    return a.sequence == b.sequence && a.part == b.part;
}

/* How a piece came, which tells what its sender can say and do. */
typedef enum mu_manner {
    MU_STREAMED,  /* it names its client, and acknowledges results */
    MU_WHOLE,     /* a unary call, which acknowledges its rank's earlier ones */
    MU_FEDERATED, /* likewise, but never resent: call 0 after call 0 is the next run's */
} mu_manner;

typedef struct mu_piece {
    mu_manner manner;
    uint32_t rank;
    mu_position at;
    mu_collective_method method;
    mu_dtype dtype;
    mu_op op;
    uint32_t root;
    mu_blob *data; /* NULL is empty */

    /* Of a streamed piece. */
    uint64_t size, client, session;
    mu_position acknowledged;
    bool leaving;
    const char *reason; /* may be NULL */

    /* Of a federated one. */
    uint64_t connection;
    const char *flaw; /* NULL, or why it could not be read, to follow "rank R sent" */
} mu_piece;

/* "Allreduce"; NULL when `method`, which may come from a peer, is not one. */
const char *mu_method_name(mu_collective_method method);

typedef struct mu_ranks_text {
    char text[96];
} mu_ranks_text;

/* Of ascending ranks: "rank 2", "ranks 0, 3-7". A long list is cut short. */
mu_ranks_text mu_format_ranks(const uint32_t *ranks, size_t count);

#endif
