#include "trust/keyring.h"

#include <stdatomic.h>

#include "base/lock.h"
#include "base/text.h"

struct mu_keyring {
    atomic_uint_least64_t version;
    pthread_mutex_t lock; /* guards what follows */
    mu_credentials newest;
};

mu_status mu_keyring_create(mu_credentials *credentials, mu_keyring **out) {
    MU_SCOPED(mu_keyring_drop) mu_keyring *keyring = NULL;
    MU_TRY(MU_NEW(keyring));
    *keyring = (mu_keyring){.version = MU_KEYRING_FIRST_VERSION, .lock = PTHREAD_MUTEX_INITIALIZER};
    MU_TRY(mu_credentials_copy(credentials, &keyring->newest));
    *out = credentials->keyring = MU_TAKE(keyring);
    return MU_OK;
}

void mu_keyring_destroy(mu_keyring *keyring) {
    mu_credentials_clear(&keyring->newest);
    pthread_mutex_destroy(&keyring->lock);
    free(keyring);
}

uint64_t mu_keyring_version(const mu_keyring *keyring) {
    return keyring->version;
}

int64_t mu_keyring_expires(mu_keyring *keyring) {
    MU_LOCKED(&keyring->lock);
    return keyring->newest.identity.expires;
}

int64_t mu_keyring_renewal_due(mu_keyring *keyring) {
    MU_LOCKED(&keyring->lock);
    return keyring->newest.renewal_due;
}

mu_status mu_keyring_read(mu_keyring *keyring, mu_credentials *out) {
    MU_LOCKED(&keyring->lock);
    return mu_credentials_copy(&keyring->newest, out);
}

mu_status mu_keyring_replace(mu_keyring *keyring, const char *certificate, const char *key) {
    MU_LOCKED(&keyring->lock);
    MU_TRY(mu_credentials_replace(&keyring->newest, certificate, key));
    keyring->version++;
    return MU_OK;
}

static bool has_certificate(mu_keyring *keyring, const char *certificate) {
    MU_LOCKED(&keyring->lock);
    return mu_text_equal(certificate, keyring->newest.certificate);
}

mu_status mu_keyring_reload(mu_keyring *keyring, const char *folder) {
    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    MU_SCOPED(mu_free_drop) char *key = NULL;
    MU_TRY(mu_pem_read(folder, MU_CERTIFICATE_FILE, &certificate));
    if (has_certificate(keyring, certificate))
        return MU_OK;
    MU_TRY(mu_pem_read(folder, MU_KEY_FILE, &key));
    return mu_within(mu_keyring_replace(keyring, certificate, key),
                     "keeping the last certificate, and not the one in %s", folder);
}
