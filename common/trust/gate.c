#include "trust/gate.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/clock.h"
#include "base/index.h"
#include "base/lock.h"
#include "base/text.h"
#include "trust/certificate.h"

/* Verifying a chain costs several times a whole call, so the outcome is kept by its hash. */
enum {
    MAX_VERIFIED_CHAINS = 16384
};

typedef struct verified_chain {
    mu_list link;
    mu_index_entry entry;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    mu_identity identity;
} verified_chain;

struct mu_gate {
    X509_STORE *roots;

    pthread_mutex_t lock; /* guards what follows */
    bool open, takes_tokens;
    mu_token_key token_key;
    mu_strings revoked; /* sorted */
    mu_list chains;     /* the one used longest ago first */
    mu_index by_digest;
};

mu_status mu_gate_create(const char *ca, mu_gate **out) {
    MU_SCOPED(mu_gate_drop) mu_gate *gate = NULL;
    MU_TRY(MU_NEW(gate));
    pthread_mutex_init(&gate->lock, NULL);
    mu_list_init(&gate->chains);
    MU_TRY(mu_roots_from_pem(ca, &gate->roots));
    *out = MU_TAKE(gate);
    return MU_OK;
}

static void forget_oldest_chain(mu_gate *gate) {
    verified_chain *oldest = MU_OWNER(mu_list_pop(&gate->chains), verified_chain, link);
    mu_index_remove(&gate->by_digest, &oldest->entry);
    free(oldest);
}

void mu_gate_destroy(mu_gate *gate) {
    while (!mu_list_is_empty(&gate->chains))
        forget_oldest_chain(gate);
    mu_index_clear(&gate->by_digest);
    X509_STORE_free(gate->roots);
    mu_strings_clear(&gate->revoked);
    pthread_mutex_destroy(&gate->lock);
    free(gate);
}

void mu_gate_open(mu_gate *gate, const mu_token_key *key) {
    MU_LOCKED(&gate->lock);
    gate->takes_tokens = key != NULL;
    if (key)
        gate->token_key = *key;
    gate->open = true;
}

static mu_status not_open(void) {
    return MU_ERROR(MU_UNAVAILABLE, "this worker has not heard from the coordinator yet");
}

mu_status mu_gate_token_key(mu_gate *gate, mu_token_key *out) {
    MU_LOCKED(&gate->lock);
    *out = gate->token_key;
    if (!gate->open)
        return not_open();
    return gate->takes_tokens ? MU_OK : MU_ERROR(MU_UNAUTHENTICATED, "no token is taken here");
}

static bool is_open(mu_gate *gate) {
    MU_LOCKED(&gate->lock);
    return gate->open;
}

mu_status mu_gate_recheck(mu_gate *gate, const mu_identity *identity, int64_t now) {
    const char *role = mu_role_name(identity->role);
    if (identity->role != MU_PB_ROLE_COORDINATOR && !is_open(gate))
        return not_open();
    if (now >= identity->expires)
        return MU_ERROR(MU_UNAUTHENTICATED, "the credential of %s %s expired at %s", role,
                        identity->id, mu_format_date(identity->expires).text);
    if (mu_gate_is_revoked(gate, identity->id))
        return MU_ERROR(MU_UNAUTHENTICATED, "the credential of %s %s was revoked", role,
                        identity->id);
    return MU_OK;
}

static mu_index_key key_of(const uint8_t digest[static SHA256_DIGEST_LENGTH]) {
    mu_index_key key;
    memcpy(&key, digest, sizeof key);
    return key;
}

static mu_status verify_anew(mu_gate *gate, const char *chain, const uint8_t *digest, int64_t now,
                             verified_chain **out) {
    MU_SCOPED(mu_chain_drop) mu_chain *certificates = NULL;
    MU_SCOPED(mu_free_drop) verified_chain *added = NULL;
    MU_TRY(MU_NEW(added));
    MU_TRY(mu_chain_from_pem(chain, &certificates));
    MU_TRY(mu_chain_verify(gate->roots, certificates, now, &added->identity));
    if (gate->by_digest.keys == MAX_VERIFIED_CHAINS)
        forget_oldest_chain(gate);
    memcpy(added->digest, digest, sizeof added->digest);
    mu_index_add(&gate->by_digest, &added->entry, key_of(digest));
    *out = MU_TAKE(added);
    return MU_OK;
}

static mu_status verify_chain(mu_gate *gate, const char *chain, int64_t now, mu_identity *out) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)chain, strlen(chain), digest))
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot hash a certificate");
    MU_LOCKED(&gate->lock);
    mu_index_entry *found = mu_index_find(&gate->by_digest, key_of(digest));
    verified_chain *known = found ? MU_OWNER(found, verified_chain, entry) : NULL;
    if (!known || memcmp(known->digest, digest, sizeof digest) != 0)
        MU_TRY(verify_anew(gate, chain, digest, now, &known));
    mu_list_remove(&known->link);
    mu_list_append(&gate->chains, &known->link);
    *out = known->identity;
    return MU_OK;
}

mu_status mu_gate_admit_certificate(mu_gate *gate, const char *chain, int64_t now,
                                    mu_identity *out) {
    MU_TRY(verify_chain(gate, chain, now, out));
    return mu_gate_recheck(gate, out, now);
}

mu_status mu_gate_admit_token(mu_gate *gate, const char *token, int64_t now, mu_identity *out) {
    mu_token_key key;
    MU_TRY(mu_gate_token_key(gate, &key));
    MU_TRY(mu_token_verify(&key, token, out));
    if (now >= out->expires)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the token expired at %s; make another with 'muster token create'",
                        mu_format_date(out->expires).text);
    if (mu_gate_is_revoked(gate, out->id))
        return MU_ERROR(MU_UNAUTHENTICATED, "the token %s was revoked", out->id);
    return MU_OK;
}

static int compare_ids(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool mu_gate_is_revoked(mu_gate *gate, const char *id) {
    MU_LOCKED(&gate->lock);
    return gate->revoked.count > 0 &&
           bsearch(&id, gate->revoked.items, gate->revoked.count, sizeof id, compare_ids);
}

mu_status mu_gate_revoke(mu_gate *gate, const char *id) {
    if (mu_gate_is_revoked(gate, id))
        return MU_OK;
    MU_LOCKED(&gate->lock);
    MU_TRY(mu_strings_add(&gate->revoked, id));
    char **ids = gate->revoked.items;
    for (size_t i = gate->revoked.count - 1; i > 0 && strcmp(ids[i - 1], ids[i]) > 0; i--) {
        char *later = ids[i - 1];
        ids[i - 1] = ids[i];
        ids[i] = later;
    }
    return MU_OK;
}

mu_status mu_gate_learn(mu_gate *gate, const mu_pb_revocations *revocations) {
    for (size_t i = 0; revocations && i < revocations->n_ids; i++)
        MU_TRY(mu_gate_revoke(gate, revocations->ids[i]));
    return MU_OK;
}

mu_status mu_gate_copy_revocations(mu_gate *gate, mu_strings *copy) {
    MU_LOCKED(&gate->lock);
    if (copy->count == gate->revoked.count)
        return MU_OK;
    mu_strings_clear(copy);
    return mu_strings_add_all(copy, gate->revoked.items, gate->revoked.count);
}

const mu_strings *mu_gate_revocations(const mu_gate *gate) {
    return &gate->revoked;
}
