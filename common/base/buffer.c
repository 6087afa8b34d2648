#include "base/buffer.h"

#include <string.h>

#include "base/memory.h"

#define KEPT_BYTES (64 * MU_KIB)

mu_status mu_buffer_extend(mu_buffer *buffer, size_t size, uint8_t **out) {
    if (size > SIZE_MAX / 4)
        return mu_allocated(NULL);
    /* No more is moved than has been consumed, so the cost stays linear. */
    if (buffer->start > 0 && buffer->start >= buffer->size) {
        memmove(buffer->memory, mu_buffer_data(buffer), buffer->size);
        buffer->start = 0;
    }
    MU_TRY(MU_RESERVE(buffer->memory, buffer->capacity,
                      MU_MAX(buffer->start + buffer->size + size, 1)));
    *out = mu_buffer_data(buffer) + buffer->size;
    buffer->size += size;
    return MU_OK;
}

mu_status mu_buffer_append(mu_buffer *buffer, const void *bytes, size_t size) {
    if (size == 0)
        return MU_OK;
    uint8_t *room = NULL;
    MU_TRY(mu_buffer_extend(buffer, size, &room));
    memcpy(room, bytes, size);
    return MU_OK;
}

void mu_buffer_consume(mu_buffer *buffer, size_t size) {
    buffer->start += size;
    buffer->size -= size;
    if (buffer->size == 0 && buffer->capacity > KEPT_BYTES)
        mu_buffer_clear(buffer);
}

void mu_buffer_clear(mu_buffer *buffer) {
    free(buffer->memory);
    *buffer = (mu_buffer){0};
}
