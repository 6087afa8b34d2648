/* What one side brings to a connection, and the folder that keeps it. */
#ifndef MU_TRUST_CREDENTIALS_H
#define MU_TRUST_CREDENTIALS_H

#include "base/strings.h"
#include "trust/identity.h"

#define MU_CA_FILE "ca.pem"
#define MU_CERTIFICATE_FILE "cert.pem"
#define MU_KEY_FILE "key.pem"
#define MU_ADDRESS_FILE "address"

/* Owns its strings; zeroed is empty. It has either a certificate and key, or a token. */
typedef struct mu_credentials {
    char *ca;
    char *certificate;
    char *key;
    char *token;
    mu_identity identity;
    mu_strings addresses; /* the coordinator's, best first */
    int64_t renewal_due;  /* of the certificate: halfway through its life, in seconds since 1970 */
    struct mu_keyring *keyring; /* borrowed; if set, it has a newer certificate and key */
} mu_credentials;

/* Leaves them empty. Suits MU_SCOPED, and is needed after a failure below too. */
void mu_credentials_clear(mu_credentials *credentials);

MU_MUST_USE mu_status mu_credentials_copy(const mu_credentials *credentials, mu_credentials *out);

/* `text` is a token, with any white space around or inside it, or the path of a file with one. */
MU_MUST_USE mu_status mu_credentials_from_token(const char *text, mu_credentials *out);

bool mu_credentials_exist(const char *folder);

/* Reads the three PEM files, and the addresses if they are there, and verifies them. */
MU_MUST_USE mu_status mu_credentials_load(const char *folder, mu_credentials *out);

/* Checks that the key belongs to the certificate, that the CA vouches for it, and that a daemon's
 * is fit to serve with. Sets `identity` and `renewal_due`. */
MU_MUST_USE mu_status mu_credentials_verify(mu_credentials *credentials);

/* Copies these in, if they verify and are for the same member. A NULL `key` keeps the last. A
 * failure changes nothing. */
MU_MUST_USE mu_status mu_credentials_replace(mu_credentials *credentials, const char *certificate,
                                             const char *key);

/* Writes the files for their owner alone. After a failure or a crash, a load finds all of the old
 * ones or all of the new. */
MU_MUST_USE mu_status mu_credentials_save(const mu_credentials *credentials, const char *folder);

/* Whether both trust the same first CA. */
bool mu_credentials_share_cluster(const mu_credentials *a, const mu_credentials *b);

/* Reads one PEM file, with Unix line ends. The caller frees `*out`. */
MU_MUST_USE mu_status mu_pem_read(const char *folder, const char *name, char **out);

#endif
