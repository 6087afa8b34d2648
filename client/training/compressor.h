/* Compression with error feedback: what one push leaves out is added to the next. */
#ifndef MU_CLIENT_TRAINING_COMPRESSOR_H
#define MU_CLIENT_TRAINING_COMPRESSOR_H

#include "client/training/replica.h"
#include "tensor/parts.h"

/* Zero it, then set the first three. */
typedef struct mu_compressor {
    mu_compression compression;
    double topk_ratio;
    bool feedback;

    float *residual; /* one for each parameter */
    struct mu_compressor_scratch *scratch;
} mu_compressor;

/* Frees what it holds, and so forgets the residual. It can then be used again, on any model. */
void mu_compressor_clear(mu_compressor *compressor);

/* Gives a blob for each part of the parameters; or none, if the push is to go uncompressed. One
 * that holds NaN or infinity does, so that the coordinator sees them. Clear `out` after a failure
 * too. */
MU_MUST_USE mu_status mu_compressor_encode(mu_compressor *compressor, const mu_raw_push *raw,
                                           mu_parts *out);

/* The push has counted: keeps what `sent` lacks of `raw`, which has not changed meanwhile. */
MU_MUST_USE mu_status mu_compressor_commit(mu_compressor *compressor, const mu_raw_push *raw,
                                           const mu_parts *sent);

#endif
