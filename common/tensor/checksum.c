#include "tensor/checksum.h"

#include <xxhash.h>

#include "base/text.h"

static mu_checksum spell(XXH128_hash_t hash) {
    XXH128_canonical_t bytes;
    XXH128_canonicalFromHash(&bytes, hash);
    mu_checksum out;
    mu_text_hex(bytes.digest, sizeof bytes.digest, out.text);
    return out;
}

mu_checksum mu_checksum_of(const void *bytes, size_t size) {
    return spell(XXH3_128bits(bytes, size));
}

uint64_t mu_hash_of(const void *bytes, size_t size, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes, size, seed);
}

mu_status mu_hasher_create(mu_hasher **out) {
    MU_TRY(mu_allocated(*out = XXH3_createState()));
    XXH3_128bits_reset(*out);
    return MU_OK;
}

void mu_hasher_destroy(mu_hasher *hasher) {
    XXH3_freeState(hasher);
}

void mu_hasher_add(mu_hasher *hasher, const void *bytes, size_t size) {
    XXH3_128bits_update(hasher, bytes, size);
}

mu_checksum mu_hasher_checksum(const mu_hasher *hasher) {
    return spell(XXH3_128bits_digest(hasher));
}
