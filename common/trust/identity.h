/* Who someone is, and what they are confined to. */
#ifndef MU_TRUST_IDENTITY_H
#define MU_TRUST_IDENTITY_H

#include <stdint.h>

#include "base/status.h"
#include "messages.h"

/* Sizes of arrays, terminator included. */
enum {
    MU_ID_SIZE = 64,
    MU_NAME_SIZE = 129
};

/* Certificates carry names under this domain, so that a peer is verified wherever it is. */
#define MU_DOMAIN "muster.internal"
#define MU_COORDINATOR_NAME "coordinator." MU_DOMAIN
#define MU_WORKER_NAME "worker." MU_DOMAIN
#define MU_PEER_DOMAIN "peer." MU_DOMAIN

typedef mu_pb_role mu_role;

typedef struct mu_scope {
    mu_pb_scope_kind kind; /* UNSPECIFIED for no scope */
    char name[MU_NAME_SIZE];
    bool has_rank;
    uint32_t rank;
} mu_scope;

/* A plain value. */
typedef struct mu_identity {
    char id[MU_ID_SIZE]; /* a member's, or a bearer token's */
    mu_role role;
    mu_scope scope;
    int64_t expires; /* seconds since 1970 */
} mu_identity;

/* Who may call a method. */
typedef struct mu_access {
    unsigned roles; /* bit 1 << role */
    bool scoped;    /* also identities with a scope */
    bool anyone;
} mu_access;

bool mu_role_is_known(mu_role role);

/* "admin"; "unknown" for a number that is no role. */
const char *mu_role_name(mu_role role);
MU_MUST_USE mu_status mu_role_parse(const char *name, mu_role *out);

/* Whether it is a daemon's. */
bool mu_role_serves(mu_role role);

/* Fails unless a token may have this role and scope. */
MU_MUST_USE mu_status mu_role_check_grant(mu_role role, const mu_scope *scope);

/* Checks that `id` could be a member's. */
MU_MUST_USE mu_status mu_id_check(const char *id);

/* Checks a name that a user chose for a model, job or run. */
MU_MUST_USE mu_status mu_name_check(const char *name);

/* `message` may be NULL, for no scope. */
MU_MUST_USE mu_status mu_scope_from_message(const mu_pb_scope *message, mu_scope *out);

/* Fills `storage`, which borrows from `scope`, and returns it; or NULL if there is no scope. */
mu_pb_scope *mu_scope_to_message(const mu_scope *scope, mu_pb_scope *storage);

typedef struct mu_identity_text {
    char text[512];
} mu_identity_text;

/* "model 'granite'", "job 'j' rank 2", or "" for no scope. */
mu_identity_text mu_scope_describe(const mu_scope *scope);

/* The form in a certificate: muster://ROLE/ID[/KIND/NAME[/rank/R]], with NAME percent-encoded. */
mu_identity_text mu_identity_to_uri(const mu_identity *identity);
MU_MUST_USE mu_status mu_identity_from_uri(const char *uri, mu_identity *out);

/* The name by which the worker `id` is verified. */
mu_identity_text mu_worker_name(const char *id);

/* The same for a peer's own name, or its realm. */
mu_identity_text mu_peer_name(const char *label);

/* These fail with PERMISSION_DENIED. */
MU_MUST_USE mu_status mu_identity_check_access(const mu_identity *identity, mu_access access);
MU_MUST_USE mu_status mu_identity_check_model(const mu_identity *identity, const char *model);
MU_MUST_USE mu_status mu_identity_check_job(const mu_identity *identity, const char *job);
MU_MUST_USE mu_status mu_identity_check_run(const mu_identity *identity, const char *run);
MU_MUST_USE mu_status mu_identity_check_rank(const mu_identity *identity, uint32_t rank);

/* The model that a request means: the one it names, or else the one that `identity` is confined to,
 * or else "". */
const char *mu_identity_choose_model(const mu_identity *identity, const char *named);

#endif
