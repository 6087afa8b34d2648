/* Taking new calls, and finding out who makes them. */
#include "rpc/server_private.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "rpc/shortcut.h"

/* Between two evictions, so that strangers cannot flood the log. */
#define LOGGED_REFUSALS 10

static mu_status find_binding(const mu_server *server, grpc_slice path, const mu_binding **out) {
    for (size_t i = 0; i < server->binding_count; i++) {
        if (grpc_slice_str_cmp(path, server->bindings[i].method->path) == 0) {
            *out = &server->bindings[i];
            return MU_OK;
        }
    }
    return MU_ERROR(MU_UNIMPLEMENTED, "this is a %s of Muster " MU_VERSION ", which has no %.*s",
                    server->services[0]->name, MU_SLICE_TEXT(path));
}

static mu_status admit_bearer(const mu_server *server, grpc_slice header, mu_identity *caller) {
    MU_SCOPED(mu_free_drop) char *value = NULL;
    MU_TRY(mu_text_format(&value, "%.*s", MU_SLICE_TEXT(header)));
    if (strncasecmp(value, MU_BEARER, strlen(MU_BEARER)) != 0)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the header must be '" MU_AUTHORIZATION ": " MU_BEARER "TOKEN'");
    char *token = value + strlen(MU_BEARER);
    mu_text_trim(token);
    return mu_gate_admit_token(server->gate, token, mu_unix_now(), caller);
}

static mu_status admit(const mu_server *server, const mu_acceptor *acceptor, mu_admission *out) {
    out->binding = acceptor->binding;
    if (!out->binding)
        MU_TRY(find_binding(server, acceptor->details.method, &out->binding));
    const mu_method *method = out->binding->method;
    if (method->access.anyone || !server->gate)
        return MU_OK;
    const grpc_slice *bearer = mu_metadata_find(&acceptor->headers, MU_AUTHORIZATION);
    out->has_token = bearer != NULL;
    MU_TRY(bearer ? admit_bearer(server, *bearer, &out->caller)
                  : mu_gate_admit_call(server->gate, acceptor->call, &out->caller));
    return mu_within(mu_identity_check_access(&out->caller, method->access), "%s",
                     strrchr(method->path, '/') + 1);
}

static void serve_accepted(mu_server *server, const mu_acceptor *acceptor) {
    mu_admission admission = {.deadline = mu_time_from_grpc(acceptor->details.deadline)};
    admission.verdict = admit(server, acceptor, &admission);
    const grpc_slice *invitation = mu_metadata_find(&acceptor->headers, MU_SHORTCUT_HEADER);
    if (invitation)
        mu_text_append(admission.invitation.text, sizeof admission.invitation.text, "%.*s",
                       MU_SLICE_TEXT(*invitation));
    if (mu_failed(admission.verdict) && server->refusals++ < LOGGED_REFUSALS) {
        char *peer = grpc_call_get_peer(acceptor->call);
        mu_log_write(&server->log, MU_LOG_INFO, "refused a call from %s: %s", peer,
                     admission.verdict.message);
        gpr_free(peer);
    }
    mu_served_call_begin(acceptor->lane, acceptor->call, &admission);
}

static void accept_next(mu_server *server, mu_acceptor *acceptor) {
    grpc_call_details_init(&acceptor->details);
    grpc_metadata_array_init(&acceptor->headers);
    grpc_completion_queue *serving = mu_engine_queue(acceptor->lane->engine);
    grpc_completion_queue *reporting = mu_engine_queue(server->engine);
    void *tag = mu_operation_begin(server->engine, &acceptor->accepting);
    if (acceptor->registration)
        grpc_server_request_registered_call(server->core, acceptor->registration, &acceptor->call,
                                            &acceptor->details.deadline, &acceptor->headers, NULL,
                                            serving, reporting, tag);
    else
        grpc_server_request_call(server->core, &acceptor->call, &acceptor->details,
                                 &acceptor->headers, serving, reporting, tag);
}

static void on_accepted(mu_operation *operation, bool succeeded) {
    mu_acceptor *acceptor = MU_OWNER(operation, mu_acceptor, accepting);
    mu_server *server = acceptor->lane->server;
    if (succeeded)
        serve_accepted(server, acceptor);
    grpc_call_details_destroy(&acceptor->details);
    grpc_metadata_array_destroy(&acceptor->headers);
    if (!server->closing && !server->deaf)
        accept_next(server, acceptor);
}

mu_status mu_acceptors_create(mu_server *server) {
    MU_TRY(MU_NEW_ARRAY(server->acceptors, server->binding_count + 1));
    server->acceptors[server->acceptor_count++].lane = &server->lanes[0];
    for (size_t i = 0; server->lane_count > 1 && i < server->binding_count; i++) {
        const mu_binding *binding = &server->bindings[i];
        if (binding->method->bulk)
            server->acceptors[server->acceptor_count++] = (mu_acceptor){
                .lane = &server->lanes[1],
                .binding = binding,
                .registration = grpc_server_register_method(server->core, binding->method->path,
                                                            NULL, GRPC_SRM_PAYLOAD_NONE, 0),
            };
    }
    return MU_OK;
}

void mu_acceptors_start(mu_server *server) {
    for (size_t i = 0; i < server->acceptor_count; i++) {
        server->acceptors[i].accepting.done = on_accepted;
        accept_next(server, &server->acceptors[i]);
    }
}

bool mu_acceptors_are_pending(const mu_server *server) {
    for (size_t i = 0; i < server->acceptor_count; i++)
        if (server->acceptors[i].accepting.pending)
            return true;
    return false;
}
