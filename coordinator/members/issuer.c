#include "coordinator/members/issuer.h"

#include "base/file.h"
#include "base/machine.h"
#include "base/path.h"
#include "base/text.h"
#include "rpc/control.h"
#include "trust/key.h"

#define LONGEST_TOKEN_LIFETIME (UINT64_C(3650) * 86400)
#define LOOPBACK "127.0.0.1"

/* A machine full of containers has an address for each, and a token has to stay small. */
enum {
    MAX_INTERFACES = 16
};

static mu_status list_hosts(const mu_strings *sans, const char *listen, mu_strings *out) {
    for (size_t i = 0; i < sans->count; i++) {
        mu_address address;
        MU_TRY(mu_within(mu_address_parse(sans->items[i], 0, &address), "--san"));
        if (address.port || mu_host_is_wildcard(address.host))
            return MU_ERROR(MU_INVALID_ARGUMENT, "--san takes a host alone, not '%s'",
                            sans->items[i]);
        MU_TRY(mu_strings_add_unique(out, address.host));
    }
    if (!mu_host_is_wildcard(listen))
        return mu_strings_add_unique(out, listen);
    MU_SCOPED(mu_strings_clear) mu_strings interfaces = {0};
    MU_TRY(mu_address_list_interfaces(&interfaces));
    for (size_t i = 0; i < MU_MIN(interfaces.count, MAX_INTERFACES); i++)
        MU_TRY(mu_strings_add_unique(out, interfaces.items[i]));
    return mu_strings_add_unique(out, LOOPBACK);
}

/* Certifies the key in `credentials`, making one if there is none. */
static mu_status complete(const mu_issuer *issuer, const mu_strings *hosts,
                          mu_credentials *credentials) {
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    if (!credentials->key)
        MU_TRY(mu_key_generate(&credentials->key));
    MU_TRY(mu_key_public(credentials->key, &public_key));
    MU_TRY(mu_text_format(&credentials->ca, "%s", mu_authority_certificate(issuer->authority)));
    return mu_issuer_certify(issuer, credentials->identity, public_key, hosts,
                             &credentials->certificate);
}

/* Made afresh at each start, so it names the machine as it is now, and its key is never stored. */
static mu_status certify_self(const mu_issuer *issuer, mu_credentials *out) {
    MU_SCOPED(mu_strings_clear) mu_strings names = {0};
    MU_TRY(mu_strings_add_all(&names, issuer->hosts.items, issuer->hosts.count));
    MU_TRY(mu_strings_add_unique(&names, "localhost"));
    mu_address machine;
    if (!mu_failed(mu_address_parse(mu_machine_name().text, 0, &machine)))
        MU_TRY(mu_strings_add_unique(&names, machine.host));
    out->identity = (mu_identity){.id = "coordinator", .role = MU_PB_ROLE_COORDINATOR};
    MU_TRY(complete(issuer, &names, out));
    return mu_credentials_verify(out);
}

static mu_status load_own(const char *folder, mu_credentials *out) {
    MU_TRY(mu_credentials_load(folder, out));
    mu_strings_clear(&out->addresses);
    if (out->identity.role != MU_PB_ROLE_COORDINATOR)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the certificate in %s has the role %s, not coordinator", folder,
                        mu_role_name(out->identity.role));
    return MU_OK;
}

static mu_status open_peers_authority(const char *state_dir, mu_authority **out) {
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/peers", state_dir));
    MU_TRY(mu_folder_create(folder.text));
    return mu_authority_open(folder.text, out);
}

mu_status mu_issuer_open(const mu_coordinator_options *options, mu_issuer *out) {
    MU_TRY(list_hosts(&options->sans, options->listen.host, &out->hosts));
    MU_TRY(mu_token_signer_open(options->state_dir, &out->signer));
    MU_TRY(open_peers_authority(options->state_dir, &out->peers));
    out->lifetime = options->certificate_lifetime;
    if (options->tls_dir) {
        MU_TRY(load_own(options->tls_dir, &out->credentials));
    } else {
        MU_TRY(mu_authority_open(options->state_dir, &out->authority));
        MU_TRY(certify_self(out, &out->credentials));
    }
    return mu_keyring_create(&out->credentials, &out->keyring);
}

void mu_issuer_clear(mu_issuer *issuer) {
    mu_authority_drop(&issuer->authority);
    mu_authority_drop(&issuer->peers);
    mu_token_signer_drop(&issuer->signer);
    mu_credentials_clear(&issuer->credentials);
    mu_keyring_drop(&issuer->keyring);
    mu_strings_clear(&issuer->hosts);
}

mu_status mu_issuer_set_port(mu_issuer *issuer, uint16_t port) {
    for (size_t i = 0; i < issuer->hosts.count; i++) {
        mu_address address = {.port = port};
        MU_SET_TEXT(address.host, issuer->hosts.items[i]);
        MU_TRY(mu_strings_add(&issuer->credentials.addresses, mu_address_format(&address).text));
    }
    return MU_OK;
}

static mu_status enlist_admin(mu_store *store, mu_identity *out) {
    *out = (mu_identity){.role = MU_PB_ROLE_ADMIN};
    MU_TRY(mu_id_generate('a', out->id));
    mu_pb_member member = MU_PB(member, .id = out->id, .role = out->role);
    return mu_store_write_and_wait(store, &(mu_change){MU_TABLE_MEMBERS, out->id, &member}, 1);
}

mu_status mu_issuer_provide_admin(const mu_issuer *issuer, mu_store *store, const char *folder) {
    MU_SCOPED(mu_credentials_clear) mu_credentials old = {0};
    MU_SCOPED(mu_credentials_clear) mu_credentials admin = {0};
    if (!mu_failed(mu_credentials_load(folder, &old)) && old.identity.role == MU_PB_ROLE_ADMIN &&
        mu_store_get(store, MU_TABLE_MEMBERS, old.identity.id)) {
        admin.identity = old.identity;
        admin.key = MU_TAKE(old.key);
    } else {
        MU_TRY(enlist_admin(store, &admin.identity));
    }
    MU_TRY(complete(issuer, NULL, &admin));
    /* The last address is the one for this machine. */
    const mu_strings *addresses = &issuer->credentials.addresses;
    MU_TRY(mu_strings_add(&admin.addresses, addresses->items[addresses->count - 1]));
    MU_TRY(mu_strings_add_all(&admin.addresses, addresses->items, addresses->count - 1));
    return mu_credentials_save(&admin, folder);
}

/* One whose folder has been taken away is left for the next start to replace. */
static mu_status renew_admin(mu_issuer *issuer, const char *folder) {
    MU_SCOPED(mu_credentials_clear) mu_credentials old = {0};
    MU_SCOPED(mu_credentials_clear) mu_credentials admin = {0};
    if (mu_unix_now() < issuer->admin_due || !mu_credentials_exist(folder))
        return MU_OK;
    MU_TRY(mu_credentials_load(folder, &old));
    issuer->admin_due = old.renewal_due;
    if (mu_unix_now() < old.renewal_due)
        return MU_OK;
    admin.identity = old.identity;
    admin.key = MU_TAKE(old.key);
    MU_TRY(complete(issuer, NULL, &admin));
    return mu_file_replace(folder, MU_CERTIFICATE_FILE, admin.certificate);
}

static mu_status renew_self(const mu_issuer *issuer) {
    if (mu_unix_now() < mu_keyring_renewal_due(issuer->keyring))
        return MU_OK;
    MU_SCOPED(mu_credentials_clear) mu_credentials fresh = {0};
    MU_TRY(certify_self(issuer, &fresh));
    return mu_keyring_replace(issuer->keyring, fresh.certificate, fresh.key);
}

mu_status mu_issuer_renew(mu_issuer *issuer, const char *folder) {
    MU_TRY(renew_self(issuer));
    return mu_within(renew_admin(issuer, folder), "cannot renew the first admin's certificate");
}

mu_status mu_issuer_certify(const mu_issuer *issuer, mu_identity identity, const char *public_key,
                            const mu_strings *hosts, char **out) {
    if (!issuer->authority)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "this cluster runs on its operator's certificates and issues none: ask the "
                        "operator for one, or present the token itself, as MUSTER_TOKEN");
    identity.expires = mu_unix_now() + issuer->lifetime;
    return mu_authority_issue(issuer->authority, &identity, public_key, hosts, out);
}

mu_status mu_issuer_certify_worker(const mu_issuer *issuer, mu_identity identity,
                                   const char *public_key, const char *address, char **out) {
    MU_SCOPED(mu_strings_clear) mu_strings hosts = {0};
    mu_address parsed;
    MU_TRY(mu_address_parse(address, 0, &parsed));
    MU_TRY(mu_strings_add(&hosts, parsed.host));
    if (mu_host_is_loopback(parsed.host))
        MU_TRY(mu_strings_add_unique(&hosts, "localhost"));
    return mu_issuer_certify(issuer, identity, public_key, &hosts, out);
}

static mu_status identity_for(const mu_pb_create_token_request *wish, mu_identity *out) {
    *out = (mu_identity){.role = wish->role};
    MU_TRY(mu_scope_from_message(wish->scope, &out->scope));
    MU_TRY(mu_role_check_grant(out->role, &out->scope));
    uint64_t lifetime = wish->lifetime_seconds ? wish->lifetime_seconds : MU_DEFAULT_TOKEN_LIFETIME;
    if (lifetime > LONGEST_TOKEN_LIFETIME)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a token lasts at most 3650 days");
    out->expires = mu_unix_now() + (int64_t)lifetime;
    return mu_id_generate('t', out->id);
}

mu_status mu_issuer_make_token(const mu_issuer *issuer, const mu_pb_create_token_request *wish,
                               mu_pb_create_token_reply **out) {
    mu_identity identity;
    MU_SCOPED(mu_free_drop) char *token = NULL;
    MU_TRY(identity_for(wish, &identity));
    MU_TRY(mu_token_sign(issuer->signer, &identity, &issuer->credentials.addresses,
                         issuer->credentials.ca, &token));
    mu_pb_token_claims claims = MU_PB(token_claims, .id = identity.id, .role = identity.role,
                                      .scope = wish->scope, .expires = identity.expires);
    return MU_PB_CLONE(*out, &MU_PB(create_token_reply, .token = token, .claims = &claims));
}
