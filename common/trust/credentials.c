#include "trust/credentials.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "trust/certificate.h"
#include "trust/token.h"

#define FILE_LIMIT MU_MIB
#define STAGED ".staged"

void mu_credentials_clear(mu_credentials *credentials) {
    free(credentials->ca);
    free(credentials->certificate);
    free(credentials->key);
    free(credentials->token);
    mu_strings_clear(&credentials->addresses);
    *credentials = (mu_credentials){0};
}

static void remove_characters(char *text, const char *unwanted) {
    char *out = text;
    for (; *text; text++)
        if (!strchr(unwanted, *text))
            *out++ = *text;
    *out = '\0';
}

mu_status mu_credentials_from_token(const char *text, mu_credentials *out) {
    bool in_file = mu_path_exists(text);
    if (in_file)
        MU_TRY(mu_file_read_text(text, FILE_LIMIT, &out->token));
    else
        MU_TRY(mu_text_format(&out->token, "%s", text));
    mu_text_trim(out->token);
    /* Mail and terminals wrap a long token, and files of variables quote it. */
    remove_characters(out->token, " \t\r\n\"'");
    if (!in_file && !mu_text_starts_with(out->token, MU_TOKEN_PREFIX))
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "that is not a token, which starts with '" MU_TOKEN_PREFIX
                        "', nor a file with one; see 'muster token create --help'");
    return mu_token_read(out->token, &out->identity, &out->addresses, &out->ca);
}

mu_status mu_pem_read(const char *folder, const char *name, char **out) {
    mu_path path;
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_path_format(&path, "%s/%s", folder, name));
    MU_TRY(mu_file_read_text(path.text, FILE_LIMIT, &text));
    remove_characters(text, "\r");
    return mu_text_format(out, "%s\n", text);
}

static bool has_file(const char *folder, const char *name, mu_path *path) {
    return !mu_failed(mu_path_format(path, "%s/%s", folder, name)) && mu_path_exists(path->text);
}

static mu_status move_into_place(const char *folder, const char *name) {
    mu_path staged;
    mu_path path;
    MU_TRY(mu_path_format(&staged, "%s/%s" STAGED, folder, name));
    MU_TRY(mu_path_format(&path, "%s/%s", folder, name));
    if (rename(staged.text, path.text) != 0 && errno != ENOENT)
        return MU_ERRNO(errno, "cannot write %s", path.text);
    return MU_OK;
}

/* The files are of no use unless they match, so all are staged before any is replaced. A staged
 * certificate shows that they have been, and whoever finds one finishes the save. */
static mu_status finish_saving(const char *folder) {
    if (!has_file(folder, MU_CERTIFICATE_FILE STAGED, &(mu_path){0}))
        return MU_OK;
    MU_TRY(mu_folder_sync(folder));
    MU_TRY(move_into_place(folder, MU_ADDRESS_FILE));
    MU_TRY(move_into_place(folder, MU_CA_FILE));
    MU_TRY(move_into_place(folder, MU_KEY_FILE));
    MU_TRY(mu_folder_sync(folder));
    MU_TRY(move_into_place(folder, MU_CERTIFICATE_FILE));
    return mu_folder_sync(folder);
}

bool mu_credentials_exist(const char *folder) {
    mu_path path;
    return has_file(folder, MU_CERTIFICATE_FILE, &path);
}

mu_status mu_credentials_load(const char *folder, mu_credentials *out) {
    MU_TRY(finish_saving(folder));
    MU_TRY(mu_pem_read(folder, MU_CA_FILE, &out->ca));
    MU_TRY(mu_pem_read(folder, MU_CERTIFICATE_FILE, &out->certificate));
    MU_TRY(mu_pem_read(folder, MU_KEY_FILE, &out->key));
    mu_path path;
    if (has_file(folder, MU_ADDRESS_FILE, &path)) {
        MU_SCOPED(mu_free_drop) char *addresses = NULL;
        MU_TRY(mu_file_read_text(path.text, FILE_LIMIT, &addresses));
        MU_TRY(mu_strings_split(&out->addresses, addresses, ",\n"));
    }
    return mu_within(mu_credentials_verify(out), "%s", folder);
}

mu_status mu_credentials_verify(mu_credentials *credentials) {
    MU_SCOPED(X509_STORE_drop) X509_STORE *roots = NULL;
    MU_SCOPED(mu_chain_drop) mu_chain *chain = NULL;
    MU_SCOPED(EVP_PKEY_drop) EVP_PKEY *key = NULL;
    MU_TRY(mu_within(mu_roots_from_pem(credentials->ca, &roots), MU_CA_FILE));
    MU_TRY(mu_within(mu_chain_from_pem(credentials->certificate, &chain), MU_CERTIFICATE_FILE));
    MU_TRY(mu_within(mu_private_key_from_pem(credentials->key, &key), MU_KEY_FILE));
    if (!X509_check_private_key(sk_X509_value(chain, 0), key))
        return MU_CRYPTO_ERROR(MU_UNAUTHENTICATED,
                               MU_KEY_FILE " is not the key of " MU_CERTIFICATE_FILE);
    MU_TRY(mu_chain_verify(roots, chain, mu_unix_now(), &credentials->identity));
    credentials->renewal_due = mu_certificate_midlife(sk_X509_value(chain, 0));
    return mu_certificate_check_serving(sk_X509_value(chain, 0), &credentials->identity);
}

mu_status mu_credentials_replace(mu_credentials *credentials, const char *certificate,
                                 const char *key) {
    MU_SCOPED(mu_credentials_clear) mu_credentials fresh = {0};
    mu_credentials borrowed = *credentials;
    borrowed.certificate = (char *)certificate;
    borrowed.key = key ? (char *)key : credentials->key;
    MU_TRY(mu_credentials_verify(&borrowed));
    mu_identity_text was = mu_identity_to_uri(&credentials->identity);
    mu_identity_text is = mu_identity_to_uri(&borrowed.identity);
    if (!mu_text_equal(was.text, is.text))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is for %s, and this is %s", is.text, was.text);
    MU_TRY(mu_credentials_copy(&borrowed, &fresh));
    mu_credentials_clear(credentials);
    *credentials = fresh;
    fresh = (mu_credentials){0};
    return MU_OK;
}

static bool holds(const char *folder, const char *name, const char *pem) {
    MU_SCOPED(mu_free_drop) char *present = NULL;
    return !mu_failed(mu_pem_read(folder, name, &present)) && mu_text_equal(present, pem);
}

mu_status mu_credentials_save(const mu_credentials *credentials, const char *folder) {
    char addresses[MU_MAX_TOKEN_BYTES] = "";
    for (size_t i = 0; i < credentials->addresses.count; i++)
        mu_text_append(addresses, sizeof addresses, "%s\n", credentials->addresses.items[i]);
    MU_TRY(mu_folder_create(folder));
    MU_TRY(finish_saving(folder));
    /* A renewal needs no staging, which would get in the way of those who only read. */
    if (holds(folder, MU_CA_FILE, credentials->ca) &&
        holds(folder, MU_KEY_FILE, credentials->key)) {
        MU_TRY(mu_file_replace(folder, MU_ADDRESS_FILE, addresses));
        return mu_file_replace(folder, MU_CERTIFICATE_FILE, credentials->certificate);
    }
    MU_TRY(mu_file_replace(folder, MU_ADDRESS_FILE STAGED, addresses));
    MU_TRY(mu_file_replace(folder, MU_CA_FILE STAGED, credentials->ca));
    MU_TRY(mu_file_replace(folder, MU_KEY_FILE STAGED, credentials->key));
    MU_TRY(mu_file_replace(folder, MU_CERTIFICATE_FILE STAGED, credentials->certificate));
    return finish_saving(folder);
}

bool mu_credentials_share_cluster(const mu_credentials *a, const mu_credentials *b) {
    MU_SCOPED(mu_chain_drop) mu_chain *first = NULL;
    MU_SCOPED(mu_chain_drop) mu_chain *second = NULL;
    return !mu_failed(mu_chain_from_pem(a->ca, &first)) &&
           !mu_failed(mu_chain_from_pem(b->ca, &second)) &&
           X509_cmp(sk_X509_value(first, 0), sk_X509_value(second, 0)) == 0;
}

static mu_status copy_text(const char *text, char **out) {
    return text ? mu_text_format(out, "%s", text) : MU_OK;
}

mu_status mu_credentials_copy(const mu_credentials *credentials, mu_credentials *out) {
    out->identity = credentials->identity;
    out->renewal_due = credentials->renewal_due;
    out->keyring = credentials->keyring;
    MU_TRY(copy_text(credentials->ca, &out->ca));
    MU_TRY(copy_text(credentials->certificate, &out->certificate));
    MU_TRY(copy_text(credentials->key, &out->key));
    MU_TRY(copy_text(credentials->token, &out->token));
    return mu_strings_add_all(&out->addresses, credentials->addresses.items,
                              credentials->addresses.count);
}
