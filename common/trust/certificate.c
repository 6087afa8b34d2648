#include "trust/certificate.h"

#include <openssl/err.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

MU_DEFINE_DROP(X509_STORE_CTX, X509_STORE_CTX_free);

mu_status mu_roots_from_pem(const char *pem, X509_STORE **out) {
    MU_SCOPED(mu_chain_drop) mu_chain *certificates = NULL;
    MU_TRY(mu_chain_from_pem(pem, &certificates));
    MU_SCOPED(X509_STORE_drop) X509_STORE *roots = X509_STORE_new();
    MU_TRY(mu_allocated(roots));
    for (int i = 0; i < sk_X509_num(certificates); i++)
        if (!X509_STORE_add_cert(roots, sk_X509_value(certificates, i)))
            return MU_CRYPTO_ERROR(MU_INVALID_ARGUMENT, "cannot trust the CA's certificate");
    *out = MU_TAKE(roots);
    return MU_OK;
}

static int64_t unix_time_of(const ASN1_TIME *time) {
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

int64_t mu_certificate_midlife(const X509 *certificate) {
    int64_t issued = unix_time_of(X509_get0_notBefore(certificate)) + MU_BACKDATING;
    return (issued + unix_time_of(X509_get0_notAfter(certificate))) / 2;
}

static mu_status read_identity(const X509 *certificate, mu_identity *out) {
    MU_SCOPED(GENERAL_NAMES_drop)
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_URI)
            continue;
        const char *uri = (const char *)ASN1_STRING_get0_data(name->d.uniformResourceIdentifier);
        size_t size = (size_t)ASN1_STRING_length(name->d.uniformResourceIdentifier);
        if (strlen(uri) == size && mu_text_starts_with(uri, "muster:"))
            return mu_identity_from_uri(uri, out);
    }
    return MU_ERROR(MU_UNAUTHENTICATED, "the certificate has no identity: it needs a URI such as "
                                        "muster://worker/w1 among its alternative names");
}

static mu_status explain_refusal(const X509_STORE_CTX *context) {
    int reason = X509_STORE_CTX_get_error(context);
    const X509 *culprit = X509_STORE_CTX_get_current_cert(context);
    ERR_clear_error();
    switch (reason) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return MU_ERROR(MU_UNAUTHENTICATED, "the certificate expired at %s",
                        mu_format_date(unix_time_of(X509_get0_notAfter(culprit))).text);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the certificate is not valid until %s; check the machines' clocks",
                        mu_format_date(unix_time_of(X509_get0_notBefore(culprit))).text);
    case X509_V_ERR_INVALID_PURPOSE:
        return MU_ERROR(MU_UNAUTHENTICATED, "the certificate and its CAs must allow clientAuth");
    default:
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "this cluster's CA does not vouch for the certificate: %s",
                        X509_verify_cert_error_string(reason));
    }
}

mu_status mu_chain_verify(X509_STORE *roots, mu_chain *chain, int64_t now, mu_identity *out) {
    X509 *leaf = sk_X509_value(chain, 0);
    MU_SCOPED(X509_STORE_CTX_drop) X509_STORE_CTX *context = X509_STORE_CTX_new();
    if (!context || !X509_STORE_CTX_init(context, roots, leaf, chain) ||
        !X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_CLIENT))
        return MU_CRYPTO_ERROR(MU_INTERNAL, "cannot verify a certificate");
    X509_STORE_CTX_set_time(context, 0, now);
    if (X509_verify_cert(context) != 1)
        return explain_refusal(context);

    MU_TRY(read_identity(leaf, out));
    const mu_chain *verified = X509_STORE_CTX_get0_chain(context);
    out->expires = INT64_MAX;
    for (int i = 0; i < sk_X509_num(verified); i++)
        out->expires =
            MU_MIN(out->expires, unix_time_of(X509_get0_notAfter(sk_X509_value(verified, i))));
    return MU_OK;
}

static mu_status check_name(X509 *certificate, const char *name) {
    if (X509_check_host(certificate, name, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) != 1)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the certificate needs DNS:%s among its alternative names", name);
    return MU_OK;
}

mu_status mu_certificate_check_serving(X509 *certificate, const mu_identity *identity) {
    if (!mu_role_serves(identity->role))
        return MU_OK;
    if (!(X509_get_extended_key_usage(certificate) & XKU_SSL_SERVER))
        return MU_ERROR(MU_UNAUTHENTICATED, "a %s's certificate must allow serverAuth",
                        mu_role_name(identity->role));
    if (identity->role == MU_PB_ROLE_COORDINATOR)
        return check_name(certificate, MU_COORDINATOR_NAME);
    MU_TRY(check_name(certificate, mu_worker_name(identity->id).text));
    return check_name(certificate, MU_WORKER_NAME);
}
