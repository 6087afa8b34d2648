#include "support/realm.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "support/testing.h"
#include "trust/key.h"

realm realm_open(void **state, const char *name) {
    mu_path folder = test_path(state, name);
    realm trust = {0};
    assert_ok(mu_folder_create(folder.text));
    assert_ok(mu_authority_open(folder.text, &trust.authority));
    assert_ok(mu_token_signer_open(folder.text, &trust.signer));
    assert_ok(mu_gate_create(mu_authority_certificate(trust.authority), &trust.gate));
    mu_gate_open(trust.gate, mu_token_signer_key(trust.signer));
    return trust;
}

void realm_close(realm *trust) {
    mu_gate_destroy(trust->gate);
    mu_token_signer_close(trust->signer);
    mu_authority_close(trust->authority);
}

mu_identity realm_identity(const char *id, mu_role role) {
    mu_identity identity = {.role = role, .expires = mu_unix_now() + 3600};
    MU_SET_TEXT(identity.id, id);
    return identity;
}

mu_credentials realm_certificate(const realm *trust, const char *id, mu_role role) {
    mu_credentials made = {.identity = realm_identity(id, role)};
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    assert_ok(mu_text_format(&made.ca, "%s", mu_authority_certificate(trust->authority)));
    assert_ok(mu_key_generate(&made.key));
    assert_ok(mu_key_public(made.key, &public_key));
    assert_ok(
        mu_authority_issue(trust->authority, &made.identity, public_key, NULL, &made.certificate));
    return made;
}

mu_credentials realm_token(const realm *trust, const char *id, mu_role role) {
    mu_identity identity = realm_identity(id, role);
    MU_SCOPED(mu_free_drop) char *text = NULL;
    mu_strings addresses = {.items = (char *[]){"127.0.0.1:7100"}, .count = 1};
    assert_ok(mu_token_sign(trust->signer, &identity, &addresses,
                            mu_authority_certificate(trust->authority), &text));
    mu_credentials made = {0};
    assert_ok(mu_credentials_from_token(text, &made));
    return made;
}
