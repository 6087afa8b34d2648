/* The one way to take apart bytes from outside: it owns the bounds and overflow checks. */
#ifndef MU_BASE_READER_H
#define MU_BASE_READER_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Borrows its bytes. A read past the end is DATA_LOSS, and consumes nothing. */
typedef struct mu_reader {
    const uint8_t *at;
    size_t left;
} mu_reader;

static inline mu_reader mu_reader_of(const void *bytes, size_t size) {
    return (mu_reader){.at = bytes, .left = size};
}

/* Points `*out` at `count` items of `size` bytes each, which need not be aligned. */
MU_MUST_USE mu_status mu_reader_array(mu_reader *reader, uint64_t count, size_t size,
                                      const void **out);

/* Little-endian. */
MU_MUST_USE mu_status mu_reader_u32(mu_reader *reader, uint32_t *out);
MU_MUST_USE mu_status mu_reader_u64(mu_reader *reader, uint64_t *out);

#endif
