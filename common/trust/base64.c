#include "trust/base64.h"

#include <limits.h>
#include <openssl/evp.h>

#include "base/memory.h"

mu_status mu_base64_encode(const void *bytes, size_t size, char **out) {
    if (size > INT_MAX / 2)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%zu bytes are too many to write as base64", size);
    MU_TRY(MU_NEW_ARRAY(*out, (size + 2) / 3 * 4 + 1));
    EVP_EncodeBlock((uint8_t *)*out, bytes, (int)size);
    return MU_OK;
}
