/* What a handler can do with a request. */
#include "rpc/served_call.h"

#include <string.h>
#include <xxhash.h>

#include "base/text.h"

void mu_request_release_message(mu_request *request) {
    if (request->message)
        mu_request_method(request)->request->release(MU_TAKE(request->message));
}

static void release_request(mu_request *request) {
    mu_served_call *call = request->call;
    mu_list_remove(&request->link);
    call->holds--;
    call->request_bytes -= request->bytes;
    call->input_over |= request->opening;
    if (request->opening)
        call->idle = NULL;
    mu_request_release_message(request);
    free(request);
    mu_served_call_advance(call);
}

static void queue_reply(mu_served_call *call, const void *reply) {
    if (atomic_load(&call->abandoned))
        return;
    mu_status status = mu_outbox_push(&call->outbox, call->binding->method->reply, reply);
    if (mu_failed(status))
        mu_served_call_end(call, status);
}

void mu_request_report(mu_request *request, const void *reply) {
    queue_reply(request->call, reply);
    mu_served_call_send(request->call);
}

void mu_request_reply(mu_request *request, const void *reply) {
    queue_reply(request->call, reply);
    release_request(request);
}

void mu_request_dismiss(mu_request *request) {
    release_request(request);
}

static void dismiss(void *context, mu_request *request) {
    (void)context;
    mu_request_dismiss(request);
}

void mu_request_dismiss_at_end(mu_request *request) {
    mu_request_watch(request, dismiss, NULL);
}

void mu_request_fail(mu_request *request, mu_status failure) {
    mu_served_call_end(request->call, failure);
    release_request(request);
}

void mu_request_abort(mu_request *request, mu_status failure) {
    mu_served_call_cancel(request->call, failure);
    release_request(request);
}

const mu_identity *mu_request_identity(const mu_request *request) {
    return &request->call->caller;
}

bool mu_request_has_token(const mu_request *request) {
    return request->call->has_token;
}

const mu_method *mu_request_method(const mu_request *request) {
    return request->call->binding->method;
}

uint64_t mu_request_connection(const mu_request *request) {
    char *peer = grpc_call_get_peer(request->call->core);
    uint64_t number = XXH3_64bits(peer, strlen(peer)) | 1;
    gpr_free(peer);
    return number;
}

const void *mu_request_call(const mu_request *request) {
    return request->call;
}

/* It came first, and no other request is taken once it is answered. */
mu_request *mu_request_opening(const mu_request *request) {
    return MU_OWNER(request->call->requests.next, mu_request, link);
}

mu_address_text mu_request_peer(const mu_request *request) {
    char *uri = grpc_call_get_peer(request->call->core);
    const char *scheme_end = strchr(uri, ':');
    mu_address_text peer = {""};
    for (const char *at = scheme_end ? scheme_end + 1 : uri; *at; at++) {
        bool bracket = mu_text_starts_with(at, "%5B") || mu_text_starts_with(at, "%5D");
        if (bracket)
            at += 2;
        mu_text_append(peer.text, sizeof peer.text, "%c", !bracket ? *at : *at == 'B' ? '[' : ']');
    }
    gpr_free(uri);
    return peer;
}

void mu_request_set_call_state(mu_request *request, void *state) {
    request->call->state = state;
}

void *mu_request_call_state(const mu_request *request) {
    return request->call->state;
}

mu_time mu_request_deadline(const mu_request *request) {
    return request->call->deadline;
}

bool mu_request_is_abandoned(const mu_request *request) {
    return atomic_load(&request->call->abandoned);
}

void mu_request_reserve(mu_request *request, size_t bytes) {
    request->bytes += bytes;
    request->call->request_bytes += bytes;
}

size_t mu_request_backlog(const mu_request *request) {
    return mu_served_call_backlog(request->call);
}

bool mu_request_is_idle(const mu_request *request) {
    return mu_served_call_is_idle(request->call);
}

bool mu_request_has_shortcut(const mu_request *request) {
    return request->call->shortcut != NULL;
}

void mu_request_when_idle(mu_request *request, void (*notify)(void *state)) {
    request->call->idle = notify;
}

void mu_request_read_on(mu_request *request) {
    request->call->reads_on = true;
}

void mu_request_watch(mu_request *request, void (*notify)(void *context, mu_request *request),
                      void *context) {
    request->notify = notify;
    request->notify_context = context;
    request->awaits_sending = false;
}

void mu_request_when_sent(mu_request *request, void (*notify)(void *context, mu_request *request),
                          void *context) {
    mu_request_watch(request, notify, context);
    request->awaits_sending = true;
    if (mu_request_is_due(request))
        mu_served_call_review(request->call);
}
