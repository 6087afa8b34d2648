/* Fresh keys and ids. */
#ifndef MU_TRUST_KEY_H
#define MU_TRUST_KEY_H

#include "trust/identity.h"

/* A P-256 private key in PEM: every TLS client accepts that curve. The caller frees `*out`. */
MU_MUST_USE mu_status mu_key_generate(char **out);

/* The public half, in PEM. The caller frees `*out`. */
MU_MUST_USE mu_status mu_key_public(const char *private_key, char **out);

MU_MUST_USE mu_status mu_random_bytes(void *out, size_t size);
MU_MUST_USE mu_status mu_random_number(uint64_t *out);

/* `prefix`, a dash and 12 random hex digits. */
MU_MUST_USE mu_status mu_id_generate(char prefix, char out[static MU_ID_SIZE]);

#endif
