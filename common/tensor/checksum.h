/* XXH3's 128 bits, which catch damage but not tampering. `xxhsum -H2` prints the same digits. */
#ifndef MU_TENSOR_CHECKSUM_H
#define MU_TENSOR_CHECKSUM_H

#include "base/memory.h"

enum {
    MU_CHECKSUM_DIGITS = 32
};

typedef struct mu_checksum {
    char text[MU_CHECKSUM_DIGITS + 1];
} mu_checksum;

mu_checksum mu_checksum_of(const void *bytes, size_t size);

/* XXH3's 64 bits, to name things by. */
uint64_t mu_hash_of(const void *bytes, size_t size, uint64_t seed);

/* For bytes that come a few at a time. */
typedef struct XXH3_state_s mu_hasher;

MU_MUST_USE mu_status mu_hasher_create(mu_hasher **out);
void mu_hasher_destroy(mu_hasher *hasher);
MU_DEFINE_DROP(mu_hasher, mu_hasher_destroy);

void mu_hasher_add(mu_hasher *hasher, const void *bytes, size_t size);
mu_checksum mu_hasher_checksum(const mu_hasher *hasher);

/* What tells a file from a damaged copy. */
typedef struct mu_file_seal {
    uint64_t size;
    mu_checksum checksum;
} mu_file_seal;

#endif
