/* Tickets: the coordinator's word to the workers that an identity holds a rank in a session. */
#ifndef MU_TRUST_TICKET_H
#define MU_TRUST_TICKET_H

#include "base/blob.h"
#include "trust/token.h"

/* The caller releases `*out`. */
MU_MUST_USE mu_status mu_ticket_sign(const mu_token_signer *signer,
                                     const mu_pb_ticket_claims *claims, mu_blob **out);

/* What `ticket`, which may be NULL, says, unverified. The claims have settings, and mu_pb_drop
 * frees them. No ticket is INVALID_ARGUMENT, and a bad one PERMISSION_DENIED. */
MU_MUST_USE mu_status mu_ticket_read(const mu_blob *ticket, mu_pb_ticket_claims **out);

/* PERMISSION_DENIED unless `key` signed it. */
MU_MUST_USE mu_status mu_ticket_verify(const mu_token_key *key, const mu_blob *ticket);

#endif
