#include "coordinator/members/members.h"

#include "base/text.h"
#include "coordinator/members/crier.h"
#include "services.h"
#include "trust/key.h"

/* Each is kept until it is removed, so a token's holder must not be able to make them without end.
 */
#define MAX_MEMBERS_PER_TOKEN 10000

static mu_status check_uses(const mu_store *store, const char *token_id) {
    size_t uses = mu_store_pending(store, MU_TABLE_MEMBERS); /* any of them may be one */
    for (size_t i = 0; i < mu_store_count(store, MU_TABLE_MEMBERS); i++) {
        const mu_pb_member *member = mu_store_at(store, MU_TABLE_MEMBERS, i);
        uses += mu_text_equal(member->token_id, token_id);
    }
    if (uses >= MAX_MEMBERS_PER_TOKEN)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a token enrols at most %d members; make another",
                        MAX_MEMBERS_PER_TOKEN);
    return MU_OK;
}

static mu_status enroll(void *context, mu_request *request, const mu_pb_enroll_request *message) {
    const mu_members *members = context;
    const mu_identity *token = mu_request_identity(request);
    /* Otherwise a member could make itself a twin, and survive its own removal. */
    if (!mu_request_has_token(request))
        return MU_ERROR(MU_PERMISSION_DENIED, "Enroll needs a token, not a certificate");
    MU_TRY(check_uses(members->store, token->id));
    mu_identity identity = *token;
    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    MU_TRY(mu_id_generate(mu_role_name(token->role)[0], identity.id));
    MU_TRY(mu_issuer_certify(members->issuer, identity, message->public_key, NULL, &certificate));

    mu_pb_scope scope;
    mu_pb_member member =
        MU_PB(member, .id = identity.id, .role = identity.role,
              .scope = mu_scope_to_message(&identity.scope, &scope), .token_id = (char *)token->id);
    mu_log_write(&members->log, MU_LOG_INFO, "enrolling %s %s with the token %s",
                 mu_role_name(identity.role), identity.id, token->id);
    return mu_store_write_and_reply(
        members->store, &(mu_change){MU_TABLE_MEMBERS, identity.id, &member}, 1, request,
        &MU_PB(enroll_reply, .member = &member, .certificate = certificate).base);
}

/* There is no list of those whom an operator's CA has certified. */
static bool may_be_member(const mu_members *members, const char *id) {
    return !members->issuer->authority || mu_store_get(members->store, MU_TABLE_MEMBERS, id) ||
           mu_roster_find(members->roster, id) ||
           mu_text_equal(id, members->issuer->credentials.identity.id);
}

static mu_status renew(void *context, mu_request *request, const mu_pb_renew_request *message) {
    const mu_members *members = context;
    const mu_identity *caller = mu_request_identity(request);
    /* Otherwise a token's id would live on in certificates that no list of members shows. */
    if (mu_request_has_token(request))
        return MU_ERROR(MU_PERMISSION_DENIED, "Renew needs a certificate, not a token");
    if (!may_be_member(members, caller->id))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "%s is newer than the backup that was restored: log in again", caller->id);
    const mu_roster_entry *worker = mu_roster_find(members->roster, caller->id);
    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    MU_TRY(
        worker && worker->presence.contact == MU_CONTACT_BEATING
            ? mu_issuer_certify_worker(members->issuer, *caller, message->public_key,
                                       worker->hello->address, &certificate)
            : mu_issuer_certify(members->issuer, *caller, message->public_key, NULL, &certificate));
    mu_log_write(&members->log, MU_LOG_INFO, "renewing the certificate of %s %s",
                 mu_role_name(caller->role), caller->id);
    mu_rpc_coordinator_renew_reply(request, &MU_PB(renew_reply, .certificate = certificate));
    return MU_OK;
}

static bool has_expired(const mu_pb_token_claims *claims) {
    return claims->expires <= mu_unix_now();
}

mu_token_changes mu_access_token_changes(const mu_store *store, const mu_pb_token_claims *claims) {
    mu_token_changes changes = {{{MU_TABLE_TOKENS, claims->id, claims}}, 1};
    for (size_t i = 0;
         i < mu_store_count(store, MU_TABLE_TOKENS) && changes.count < MU_COUNT(changes.items);
         i++) {
        const mu_pb_token_claims *old = mu_store_at(store, MU_TABLE_TOKENS, i);
        if (has_expired(old))
            changes.items[changes.count++] = (mu_change){MU_TABLE_TOKENS, old->id, NULL};
    }
    return changes;
}

static mu_status create_token(void *context, mu_request *request,
                              const mu_pb_create_token_request *wish) {
    const mu_members *members = context;
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *reply = NULL;
    MU_TRY(mu_issuer_make_token(members->issuer, wish, &reply));
    mu_token_changes changes = mu_access_token_changes(members->store, reply->claims);
    mu_log_write(&members->log, MU_LOG_INFO, "%s is making the %s token %s",
                 mu_request_identity(request)->id, mu_role_name(wish->role), reply->claims->id);
    return mu_store_write_and_reply(members->store, changes.items, changes.count, request,
                                    &reply->base);
}

static mu_status list_tokens(void *context, mu_request *request,
                             const mu_pb_list_tokens_request *message) {
    (void)message;
    const mu_members *members = context;
    MU_SCOPED(mu_messages_clear) mu_messages tokens = {0};
    for (size_t i = 0; i < mu_store_count(members->store, MU_TABLE_TOKENS); i++) {
        mu_pb_token_claims *claims = (void *)mu_store_at(members->store, MU_TABLE_TOKENS, i);
        mu_pb_token_info info = MU_PB(token_info, .claims = claims,
                                      .revoked = mu_gate_is_revoked(members->gate, claims->id));
        if (!has_expired(claims))
            MU_TRY(mu_messages_add(&tokens, &info.base));
    }
    mu_rpc_coordinator_list_tokens_reply(
        request, &MU_PB(list_tokens_reply, .n_tokens = tokens.count, .tokens = tokens.items));
    return MU_OK;
}

static mu_status list_members(void *context, mu_request *request,
                              const mu_pb_list_members_request *message) {
    (void)message;
    const mu_members *members = context;
    MU_SCOPED(mu_messages_clear) mu_messages all = {0};
    for (size_t i = 0; i < mu_store_count(members->store, MU_TABLE_MEMBERS); i++)
        MU_TRY(mu_messages_add(&all, mu_store_at(members->store, MU_TABLE_MEMBERS, i)));
    mu_rpc_coordinator_list_members_reply(
        request, &MU_PB(list_members_reply, .n_members = all.count, .members = all.items));
    return MU_OK;
}

/* The gate is told first: if the disk then fails, the door is at least shut until a restart. */
static mu_status shut_out(const mu_members *members, char *id, mu_request *request,
                          const ProtobufCMessage *reply) {
    MU_TRY(mu_gate_revoke(members->gate, id));
    mu_roster_entry *worker = mu_roster_find(members->roster, id);
    if (worker)
        mu_roster_remove(members->roster, worker);
    mu_log_write(&members->log, MU_LOG_INFO, "%s has revoked %s", mu_request_identity(request)->id,
                 id);
    const mu_change changes[] = {
        {MU_TABLE_REVOCATIONS, id, &MU_PB(revocation_record, .id = id)},
        {MU_TABLE_MEMBERS, id, NULL},
        {MU_TABLE_WORKERS, id, NULL},
    };
    return mu_cry_revocation(members, id, changes, MU_COUNT(changes), request, reply);
}

static mu_status check_revocable(const mu_members *members, const mu_request *request,
                                 const char *id) {
    if (mu_text_equal(id, mu_request_identity(request)->id))
        return MU_ERROR(MU_FAILED_PRECONDITION, "an admin cannot remove itself: log in as another");
    /* Every worker would refuse the coordinator, for good. */
    if (mu_text_equal(id, members->issuer->credentials.identity.id))
        return MU_ERROR(MU_FAILED_PRECONDITION, "'%s' is the coordinator itself", id);
    return mu_id_check(id);
}

static mu_status revoke_token(void *context, mu_request *request,
                              const mu_pb_revoke_token_request *message) {
    const mu_members *members = context;
    if (message->force)
        MU_TRY(check_revocable(members, request, message->id));
    else if (!mu_store_get(members->store, MU_TABLE_TOKENS, message->id))
        return MU_ERROR(MU_NOT_FOUND, "there is no token '%.64s'; see 'muster token list'",
                        message->id);
    return shut_out(members, message->id, request, &MU_PB(revoke_token_reply).base);
}

static mu_status remove_member(void *context, mu_request *request,
                               const mu_pb_remove_member_request *message) {
    const mu_members *members = context;
    const char *id = message->id;
    if (!message->force && !may_be_member(members, id) && !mu_gate_is_revoked(members->gate, id))
        return MU_ERROR(MU_NOT_FOUND, "there is no member '%.64s'; see 'muster member list'", id);
    MU_TRY(check_revocable(members, request, id));
    return shut_out(members, message->id, request, &MU_PB(remove_member_reply).base);
}

mu_status mu_access_serve(mu_members *members) {
    for (size_t i = 0; i < mu_store_count(members->store, MU_TABLE_REVOCATIONS); i++) {
        const mu_pb_revocation_record *record =
            mu_store_at(members->store, MU_TABLE_REVOCATIONS, i);
        MU_TRY(mu_gate_revoke(members->gate, record->id));
    }
    mu_gate_open(members->gate, mu_token_signer_key(members->issuer->signer));
    mu_rpc_coordinator_enroll_serve(members->server, enroll, members);
    mu_rpc_coordinator_renew_serve(members->server, renew, members);
    mu_rpc_coordinator_create_token_serve(members->server, create_token, members);
    mu_rpc_coordinator_list_tokens_serve(members->server, list_tokens, members);
    mu_rpc_coordinator_revoke_token_serve(members->server, revoke_token, members);
    mu_rpc_coordinator_list_members_serve(members->server, list_members, members);
    mu_rpc_coordinator_remove_member_serve(members->server, remove_member, members);
    return MU_OK;
}
