#include "base/sized.h"

#include <string.h>

mu_status mu_read_sized(const void *given, void *out, size_t size) {
    if (!given)
        return MU_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "set the struct's size field to its sizeof");
    memcpy(out, given, MU_MIN(given_size, size));
    return MU_OK;
}

mu_status mu_write_sized(void *out, const void *value, size_t size) {
    size_t room = *(size_t *)out;
    if (room < sizeof room)
        return MU_ERROR(MU_INVALID_ARGUMENT, "set the struct's size field to its sizeof");
    memcpy(out, value, MU_MIN(room, size));
    *(size_t *)out = room;
    return MU_OK;
}
