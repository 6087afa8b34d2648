/* A queue of bytes, which are always in one piece. */
#ifndef MU_BASE_BUFFER_H
#define MU_BASE_BUFFER_H

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* Zeroed is empty. */
typedef struct mu_buffer {
    uint8_t *memory;
    size_t capacity, start, size;
} mu_buffer;

static inline uint8_t *mu_buffer_data(const mu_buffer *buffer) {
    return buffer->start ? buffer->memory + buffer->start : buffer->memory;
}

/* Adds `size` bytes for the caller to fill, at `*out`. A failure changes nothing. */
MU_MUST_USE mu_status mu_buffer_extend(mu_buffer *buffer, size_t size, uint8_t **out);
MU_MUST_USE mu_status mu_buffer_append(mu_buffer *buffer, const void *bytes, size_t size);

/* Drops the first `size`, which it has. A large buffer that this empties gives its memory back. */
void mu_buffer_consume(mu_buffer *buffer, size_t size);

/* Leaves it empty. Suits MU_SCOPED. */
void mu_buffer_clear(mu_buffer *buffer);

#endif
