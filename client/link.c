#include "client/link.h"

#include "base/text.h"
#include "services.h"

#define MAX_BACKLOG MU_GIB

struct mu_link {
    mu_engine *engine;
    const mu_credentials *credentials;
    const mu_channel *model;
    char worker_id[MU_ID_SIZE];
    mu_address_text address;
    mu_channel *channel;
    mu_call *stream;
    bool second_try; /* this stream replaced one that failed, and has carried no reply yet */
    uint64_t last_id;
    mu_time heard;
    mu_list waiting;
};

mu_status mu_link_create(mu_engine *engine, const mu_credentials *credentials,
                         const mu_channel *model, const char *worker_id, mu_link **out) {
    MU_TRY(MU_NEW(*out));
    **out = (mu_link){.engine = engine, .credentials = credentials, .model = model};
    MU_SET_TEXT((*out)->worker_id, worker_id);
    mu_list_init(&(*out)->waiting);
    return MU_OK;
}

/* The next stream gets a new channel, and so waits out no old channel's back-off. */
static void disconnect(mu_link *link) {
    mu_channel_drop(&link->channel);
    link->stream = NULL;
    link->second_try = false;
}

void mu_link_destroy(mu_link *link) {
    disconnect(link);
    free(link);
}

const char *mu_link_worker(const mu_link *link) {
    return link->worker_id;
}

mu_identity_text mu_link_describe(const mu_link *link) {
    mu_identity_text out = {""};
    mu_text_append(out.text, sizeof out.text, "%s%s at %s",
                   *link->worker_id ? "worker " : "the coordinator", link->worker_id,
                   link->address.text);
    return out;
}

static void finish_leg(mu_leg *leg, const mu_exec_reply *reply) {
    leg->link = NULL;
    mu_list_remove(&leg->entry);
    leg->done(leg, reply);
}

void mu_link_break(mu_link *link, mu_status failure) {
    disconnect(link);
    mu_list broken;
    mu_list_move(&link->waiting, &broken);
    for (mu_list *entry; (entry = mu_list_pop(&broken));)
        finish_leg(MU_OWNER(entry, mu_leg, entry), &(mu_exec_reply){.status = failure});
}

static void on_stream(void *context, mu_status status, const mu_exec_reply *reply);

static mu_status connect_stream(mu_link *link) {
    const char *worker = *link->worker_id ? link->worker_id : NULL;
    const char *address = link->address.text;
    disconnect(link);
    if (link->model)
        MU_TRY(mu_channel_open_beside(link->model, link->engine, link->credentials, worker, address,
                                      &link->channel));
    else
        MU_TRY(mu_channel_open(link->engine, link->credentials, worker, address, &link->channel));
    return (worker ? mu_rpc_worker_exec_stream_start : mu_rpc_coordinator_exec_stream_start)(
        link->channel, MU_NEVER, on_stream, link, &link->stream);
}

static mu_status transmit(mu_link *link, const mu_leg *leg) {
    if (!link->stream)
        MU_TRY(connect_stream(link));
    if (mu_call_backlog(link->stream) > MAX_BACKLOG)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%s is %s behind", mu_link_describe(link).text,
                        mu_format_bytes(mu_call_backlog(link->stream)).text);
    mu_time left = (leg->deadline - mu_now()) / MU_MILLISECOND;
    leg->request->timeout_ms = (uint32_t)MU_MIN(MU_MAX(left, 1), UINT32_MAX);
    return mu_call_send(link->stream, leg->request);
}

static mu_status transmit_again(mu_link *link) {
    disconnect(link);
    MU_LIST_EACH (at, &link->waiting)
        MU_TRY(transmit(link, MU_OWNER(at, mu_leg, entry)));
    link->second_try = link->stream != NULL;
    return MU_OK;
}

static void on_stream_end(mu_link *link, mu_status status) {
    if (!mu_failed(status))
        status = MU_ERROR(MU_UNAVAILABLE, "%s has shut down", mu_link_describe(link).text);
    /* A stream may have died long before anyone used it again, with its peer back since; and
     * channel.h has another reason to try twice. Exec changes nothing, so it is safe to repeat. */
    if (!link->second_try && status.code == MU_UNAVAILABLE && !mu_failed(transmit_again(link)))
        return;
    mu_link_break(link, status);
}

static void on_stream(void *context, mu_status status, const mu_exec_reply *reply) {
    mu_link *link = context;
    if (!reply) {
        on_stream_end(link, status);
        return;
    }
    link->second_try = false;
    link->heard = mu_now();
    MU_LIST_EACH (at, &link->waiting) {
        mu_leg *leg = MU_OWNER(at, mu_leg, entry);
        if (leg->request->id == reply->id) {
            leg->answered = true;
            finish_leg(leg, reply);
            return;
        }
    }
}

static void move_to(mu_link *link, const char *address) {
    if (mu_text_equal(address, link->address.text))
        return;
    MU_SET_TEXT(link->address.text, address);
    if (mu_list_is_empty(&link->waiting))
        disconnect(link);
}

mu_status mu_link_send(mu_link *link, const char *address, mu_leg *leg) {
    move_to(link, address);
    leg->request->id = ++link->last_id;
    MU_TRY(transmit(link, leg));
    leg->link = link;
    mu_list_append(&link->waiting, &leg->entry);
    return MU_OK;
}

/* Nothing is lost if it cannot be sent. */
static void send_cancel(const mu_link *link, uint64_t id) {
    if (link->stream &&
        mu_failed(mu_call_send(link->stream, &(mu_exec_request){.id = id, .cancel = true})))
        return;
}

void mu_leg_withdraw(mu_leg *leg, bool timed_out) {
    mu_link *link = MU_TAKE(leg->link);
    mu_list_remove(&leg->entry);
    if (link && timed_out && mu_list_is_empty(&link->waiting))
        disconnect(link);
    else if (link)
        send_cancel(link, leg->request->id);
}

mu_time mu_link_heard(const mu_link *link) {
    return link->heard;
}

void mu_link_probe(mu_link *link, const char *address) {
    move_to(link, address);
    if (link->stream || !mu_failed(connect_stream(link)))
        send_cancel(link, ++link->last_id);
}
