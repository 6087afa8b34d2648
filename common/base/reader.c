#include "base/reader.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

mu_status mu_reader_array(mu_reader *reader, uint64_t count, size_t size, const void **out) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > reader->left)
        return MU_ERROR(MU_DATA_LOSS, "truncated: needs %" PRIu64 " x %zu bytes, but %zu are left",
                        count, size, reader->left);
    *out = reader->at;
    reader->at += bytes;
    reader->left -= bytes;
    return MU_OK;
}

mu_status mu_reader_u32(mu_reader *reader, uint32_t *out) {
    const void *bytes = NULL;
    MU_TRY(mu_reader_array(reader, 1, sizeof *out, &bytes));
    memcpy(out, bytes, sizeof *out);
    *out = le32toh(*out);
    return MU_OK;
}

mu_status mu_reader_u64(mu_reader *reader, uint64_t *out) {
    const void *bytes = NULL;
    MU_TRY(mu_reader_array(reader, 1, sizeof *out, &bytes));
    memcpy(out, bytes, sizeof *out);
    *out = le64toh(*out);
    return MU_OK;
}
