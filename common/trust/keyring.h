/* A daemon's newest certificate and key, which change while it runs. Safe from any thread. */
#ifndef MU_TRUST_KEYRING_H
#define MU_TRUST_KEYRING_H

#include "base/memory.h"
#include "trust/credentials.h"

typedef struct mu_keyring mu_keyring;

/* Starts with a copy of `credentials`, and points them at itself. Servers and channels that are
 * made from them then follow it, so it must outlive those. */
MU_MUST_USE mu_status mu_keyring_create(mu_credentials *credentials, mu_keyring **out);
void mu_keyring_destroy(mu_keyring *keyring);
MU_DEFINE_DROP(mu_keyring, mu_keyring_destroy);

/* Cheap. It rises with each change. */
#define MU_KEYRING_FIRST_VERSION 1
uint64_t mu_keyring_version(const mu_keyring *keyring);

/* Seconds since 1970, as in mu_credentials. */
int64_t mu_keyring_expires(mu_keyring *keyring);
int64_t mu_keyring_renewal_due(mu_keyring *keyring);

/* Clear `out`, which starts zeroed, after a failure too. */
MU_MUST_USE mu_status mu_keyring_read(mu_keyring *keyring, mu_credentials *out);

/* Copies them, if they are for the same member under the same CA. A NULL `key` keeps the last. */
MU_MUST_USE mu_status mu_keyring_replace(mu_keyring *keyring, const char *certificate,
                                         const char *key);

/* Does that with the files in `folder`, if they have changed. */
MU_MUST_USE mu_status mu_keyring_reload(mu_keyring *keyring, const char *folder);

#endif
