/* Decides who a caller is, without asking anyone. An open gate refuses with UNAUTHENTICATED. */
#ifndef MU_TRUST_GATE_H
#define MU_TRUST_GATE_H

#include "trust/token.h"

/* Safe from any thread, but that one alone may revoke and list revocations. */
typedef struct mu_gate mu_gate;

/* Trusts the certificates in `ca` (PEM). Until mu_gate_open it admits the coordinator alone, and
 * tells others UNAVAILABLE: a worker that has just started does not know who was revoked. */
MU_MUST_USE mu_status mu_gate_create(const char *ca, mu_gate **out);
void mu_gate_destroy(mu_gate *gate);
MU_DEFINE_DROP(mu_gate, mu_gate_destroy);

/* With no `key` it admits certificates alone. */
void mu_gate_open(mu_gate *gate, const mu_token_key *key);
MU_MUST_USE mu_status mu_gate_token_key(mu_gate *gate, mu_token_key *out);

/* `chain` is PEM, and TLS has shown that the caller holds the key of its first certificate. */
MU_MUST_USE mu_status mu_gate_admit_certificate(mu_gate *gate, const char *chain, int64_t now,
                                                mu_identity *out);
MU_MUST_USE mu_status mu_gate_admit_token(mu_gate *gate, const char *token, int64_t now,
                                          mu_identity *out);

/* Whether an identity that was admitted still would be. Cheap. */
MU_MUST_USE mu_status mu_gate_recheck(mu_gate *gate, const mu_identity *identity, int64_t now);

/* `id` is a member's or a token's. */
MU_MUST_USE mu_status mu_gate_revoke(mu_gate *gate, const char *id);
MU_MUST_USE mu_status mu_gate_learn(mu_gate *gate, const mu_pb_revocations *revocations);
bool mu_gate_is_revoked(mu_gate *gate, const char *id);

/* Sorted, and only for the thread that revokes. */
const mu_strings *mu_gate_revocations(const mu_gate *gate);

/* For other threads: brings `copy` up to date. */
MU_MUST_USE mu_status mu_gate_copy_revocations(mu_gate *gate, mu_strings *copy);

#endif
