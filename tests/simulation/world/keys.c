#include "world/keys.h"

#include "base/text.h"
#include "daemon/caretaker.h"
#include "trust/authority.h"
#include "trust/credentials.h"
#include "trust/crypto.h"
#include "trust/key.h"
#include "trust/token.h"
#include "world/kernel.h"

#define LIFETIME (365 * 86400)

enum {
    PREPARED_WORKERS = 6
};

/* What has been made of a text. */
typedef struct memo {
    struct memo *next;
    char *text;
    void *made;
} memo;

static const char *common_folder;

/* NULL there if nothing has. */
static void **recall(memo **memos, const char *text) {
    while (*memos && !mu_text_equal((*memos)->text, text))
        memos = &(*memos)->next;
    if (!*memos) {
        *memos = SIM_NEW(memo);
        SIM_MUST(mu_text_format(&(*memos)->text, "%s", text));
    }
    return &(*memos)->made;
}

STAND_IN(mu_status, mu_authority_open, const char *folder, mu_authority **out) {
    return REAL(mu_authority_open)(common_folder, out);
}

STAND_IN(mu_status, mu_token_signer_open, const char *folder, mu_token_signer **out) {
    return REAL(mu_token_signer_open)(common_folder, out);
}

STAND_IN(mu_status, mu_key_generate, char **out) {
    static char *key;
    if (!key)
        MU_TRY(REAL(mu_key_generate)(&key));
    return mu_text_format(out, "%s", key);
}

STAND_IN(mu_status, mu_key_public, const char *private_key, char **out) {
    static char *key;
    if (!key)
        MU_TRY(REAL(mu_key_public)(private_key, &key));
    return mu_text_format(out, "%s", key);
}

STAND_IN(mu_status, mu_authority_issue, const mu_authority *authority, const mu_identity *identity,
         const char *public_key, const mu_strings *hosts, char **out) {
    static memo *issued;
    char **certificate = (char **)recall(&issued, mu_identity_to_uri(identity).text);
    if (!*certificate)
        MU_TRY(REAL(mu_authority_issue)(authority, identity, public_key, NULL, certificate));
    return mu_text_format(out, "%s", *certificate);
}

STAND_IN(mu_status, mu_private_key_from_pem, const char *pem, EVP_PKEY **out) {
    static memo *parsed;
    EVP_PKEY **key = (EVP_PKEY **)recall(&parsed, pem);
    if (!*key)
        MU_TRY(REAL(mu_private_key_from_pem)(pem, key));
    EVP_PKEY_up_ref(*out = *key);
    return MU_OK;
}

STAND_IN(mu_status, mu_chain_from_pem, const char *pem, mu_chain **out) {
    static memo *parsed;
    MU_SCOPED(mu_free_drop) char *trimmed = NULL;
    MU_TRY(mu_text_format(&trimmed, "%s", pem));
    mu_text_trim(trimmed);
    mu_chain **chain = (mu_chain **)recall(&parsed, trimmed);
    if (!*chain)
        MU_TRY(REAL(mu_chain_from_pem)(pem, chain));
    return mu_allocated(*out = X509_chain_up_ref(*chain));
}

/* It renews certificates, and none falls due. */
STAND_IN(mu_status, mu_caretaker_create, mu_engine *engine, mu_status (*tend)(void *context),
         void *context, mu_log log, mu_caretaker **out) {
    return MU_OK;
}

static void prepare_member(const mu_authority *authority, mu_identity identity) {
    MU_SCOPED(mu_credentials_clear) mu_credentials member = {0};
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    identity.expires = mu_unix_now() + LIFETIME;
    SIM_MUST(mu_text_format(&member.ca, "%s", mu_authority_certificate(authority)));
    SIM_MUST(mu_key_generate(&member.key));
    SIM_MUST(mu_key_public(member.key, &public_key));
    SIM_MUST(mu_authority_issue(authority, &identity, public_key, NULL, &member.certificate));
    SIM_MUST(mu_credentials_verify(&member));
}

void sim_keys_prepare(const char *folder) {
    MU_SCOPED(mu_authority_drop) mu_authority *authority = NULL;
    MU_SCOPED(mu_token_signer_drop) mu_token_signer *signer = NULL;
    common_folder = folder;
    SIM_MUST(mu_authority_open(folder, &authority));
    SIM_MUST(mu_token_signer_open(folder, &signer));
    prepare_member(authority, (mu_identity){.id = "coordinator", .role = MU_PB_ROLE_COORDINATOR});
    prepare_member(authority, (mu_identity){.id = "a-1", .role = MU_PB_ROLE_ADMIN});
    for (unsigned number = 1; number <= PREPARED_WORKERS; number++) {
        mu_identity worker = {.role = MU_PB_ROLE_WORKER};
        mu_text_append(worker.id, sizeof worker.id, "w-%u", number);
        prepare_member(authority, worker);
    }
}
