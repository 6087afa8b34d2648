/* The cluster's certificate authority. */
#ifndef MU_TRUST_AUTHORITY_H
#define MU_TRUST_AUTHORITY_H

#include "base/memory.h"
#include "base/strings.h"
#include "trust/identity.h"

/* Once open, it is safe from any thread. */
typedef struct mu_authority mu_authority;

/* Opens the CA in `folder` (ca.pem and ca-key.pem), making it on the first start. */
MU_MUST_USE mu_status mu_authority_open(const char *folder, mu_authority **out);
void mu_authority_close(mu_authority *authority);
MU_DEFINE_DROP(mu_authority, mu_authority_close);

/* In PEM. */
const char *mu_authority_certificate(const mu_authority *authority);

/* Certifies that the holder of `public_key` (PEM) is `identity`, until it expires. A coordinator or
 * worker also gets its names under MU_DOMAIN, and `hosts`, which may be NULL and may not claim any
 * of those. The caller frees `*out`. */
MU_MUST_USE mu_status mu_authority_issue(const mu_authority *authority, const mu_identity *identity,
                                         const char *public_key, const mu_strings *hosts,
                                         char **out);

/* The same for a peer, which serves under two names in MU_PEER_DOMAIN. */
MU_MUST_USE mu_status mu_authority_issue_peer(const mu_authority *authority,
                                              const mu_identity *identity, const char *public_key,
                                              const char *name, const char *realm, char **out);

#endif
