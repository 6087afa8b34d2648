#include "client/messaging/submit.h"

#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/messaging/active.h"
#include "client/messaging/backlog.h"
#include "client/messaging/endpoint.h"

static bool needs_flush(const mu_endpoint *endpoint) {
    return !endpoint->written_off &&
           (mu_outflow_is_owing(&endpoint->out) || mu_failed(endpoint->out.loss));
}

static mu_status start_part(mu_transfer *whole, mu_endpoint *endpoint) {
    mu_transfer *part = NULL;
    MU_TRY(mu_transfer_create(whole->messenger, MU_FLUSH, &part));
    part->internal = true;
    part->whole = whole;
    whole->owners++;
    whole->parts++;
    mu_transfer_enlist(part, endpoint);
    mu_outflow_start(part);
    return MU_OK;
}

/* This counts as a part until it has started the others. One that fails at once ends the whole. */
static void flush_all(mu_transfer *flush) {
    MU_SCOPED(mu_transfer_drop) mu_transfer *whole = flush;
    whole->owners++;
    whole->parts++;
    if (mu_failed(whole->messenger->loss) && mu_transfer_is_heeded(whole)) {
        mu_transfer_end(whole, &whole->messenger->loss);
        whole->messenger->loss = MU_OK;
        return;
    }
    MU_LIST_EACH (at, &whole->messenger->endpoints) {
        mu_endpoint *endpoint = MU_OWNER(at, mu_endpoint, link);
        mu_status status = needs_flush(endpoint) ? start_part(whole, endpoint) : MU_OK;
        if (mu_failed(status))
            mu_transfer_fail(whole, status);
        if (whole->ended)
            return;
    }
    if (--whole->parts == 0)
        mu_transfer_end(whole, NULL);
}

static void start(mu_transfer *transfer) {
    mu_transfer_enlist(transfer, MU_TAKE(transfer->endpoint));
    if (transfer->kind == MU_RECEIVE)
        mu_inflow_start(transfer);
    else if (transfer->endpoint)
        mu_outflow_start(transfer);
    else
        flush_all(transfer);
}

void mu_submit_delayed(mu_messenger *messenger) {
    if (!messenger->options.delayed_submission)
        return;
    mu_list due;
    pthread_mutex_lock(&messenger->inbox_lock);
    mu_list_move(&messenger->inbox, &due);
    pthread_mutex_unlock(&messenger->inbox_lock);
    for (mu_list *link; (link = mu_list_pop(&due));)
        start(MU_OWNER(link, mu_transfer, link));
}

static void delay(mu_transfer *transfer) {
    mu_messenger *messenger = transfer->messenger;
    pthread_mutex_lock(&messenger->inbox_lock);
    bool first = mu_list_is_empty(&messenger->inbox);
    mu_list_append(&messenger->inbox, &transfer->link);
    pthread_mutex_unlock(&messenger->inbox_lock);
    if (first)
        mu_engine_wake(messenger->helm.engine);
}

/* What the program has asked for. */
typedef struct wish {
    mu_transfer_kind kind;
    bool active;
    mu_endpoint *endpoint;
    uint64_t tag, mask;
    uint32_t memory;
    const void *buffer;
    size_t size;
} wish;

static mu_pattern pattern_of(const mu_endpoint *from, uint64_t tag, uint64_t mask) {
    return (mu_pattern){tag, mask, from ? from->source : MU_ANY_SOURCE};
}

static mu_status submit(mu_messenger *messenger, const wish *wanted,
                        const mu_transfer_options *options, mu_transfer **out) {
    mu_transfer_options settings = {0};
    MU_TRY(mu_read_sized(options, &settings, sizeof settings));
    MU_TRY(mu_messenger_check_open(messenger));
    if (!wanted->buffer && wanted->size > 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the buffer of %zu bytes is NULL", wanted->size);
    mu_transfer *transfer = NULL;
    MU_TRY(mu_transfer_create(messenger, wanted->kind, &transfer));
    transfer->active = wanted->active;
    transfer->endpoint = wanted->endpoint;
    transfer->buffer = (uint8_t *)wanted->buffer;
    transfer->size = wanted->size;
    transfer->done = settings.done;
    transfer->context = settings.context;
    transfer->want.pattern = pattern_of(wanted->endpoint, wanted->tag, wanted->mask);
    if (wanted->kind == MU_SEND)
        transfer->info =
            (mu_message_info){wanted->tag, wanted->size, .rank = -1, .memory = wanted->memory};
    if (out) {
        atomic_init(&transfer->owners, 2);
        *out = transfer;
    }
    if (messenger->options.delayed_submission) {
        delay(transfer);
    } else {
        MU_ENTER(messenger);
        start(transfer);
    }
    return MU_OK;
}

static mu_status submit_on(const wish *wanted, const mu_transfer_options *options,
                           mu_transfer **out) {
    if (!wanted->endpoint)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the endpoint is NULL");
    return submit(wanted->endpoint->messenger, wanted, options, out);
}

mu_status mu_tag_send(mu_endpoint *to, uint64_t tag, const void *data, size_t size,
                      const mu_transfer_options *options, mu_transfer **out) {
    return submit_on(&(wish){MU_SEND, .endpoint = to, .tag = tag, .buffer = data, .size = size},
                     options, out);
}

mu_status mu_tag_recv(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                      void *buffer, size_t capacity, const mu_transfer_options *options,
                      mu_transfer **out) {
    mu_messenger *messenger = mu_messenger_of(engine);
    if (from && from->messenger != messenger)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the endpoint is another engine's");
    wish wanted = {MU_RECEIVE,   .endpoint = from, .tag = tag,
                   .mask = mask, .buffer = buffer, .size = capacity};
    return submit(messenger, &wanted, options, out);
}

mu_status mu_active_send(mu_endpoint *to, const mu_active_header *header, const void *data,
                         size_t size, const mu_transfer_options *options, mu_transfer **out) {
    mu_active_header given = {0};
    MU_TRY(mu_read_sized(header, &given, sizeof given));
    wish wanted = {MU_SEND, true, to, .memory = given.memory, .buffer = data, .size = size};
    if (mu_text_is_set(given.owner))
        wanted.tag = mu_active_key(given.owner, given.id);
    return submit_on(&wanted, options, out);
}

mu_status mu_active_recv(mu_endpoint *from, const mu_transfer_options *options, mu_transfer **out) {
    return submit_on(&(wish){MU_RECEIVE, true, from, .mask = MU_EXACT_TAG}, options, out);
}

mu_status mu_endpoint_flush(mu_endpoint *endpoint, const mu_transfer_options *options,
                            mu_transfer **out) {
    return submit_on(&(wish){MU_FLUSH, .endpoint = endpoint}, options, out);
}

mu_status mu_engine_flush(mu_engine *engine, const mu_transfer_options *options,
                          mu_transfer **out) {
    return submit(mu_messenger_of(engine), &(wish){.kind = MU_FLUSH}, options, out);
}

static bool probe(mu_messenger *messenger, bool active, mu_pattern pattern, mu_message_info *info) {
    MU_ENTER(messenger);
    const mu_have *have = mu_matcher_find_have(mu_messenger_matcher(messenger, active), pattern);
    if (!have || !info)
        return have != NULL;
    const mu_arrival *arrival = MU_OWNER(have, mu_arrival, have);
    *info = (mu_message_info){arrival->item.tag, arrival->item.size,
                              arrival->from && arrival->from->handles > 0 ? arrival->from : NULL,
                              arrival->rank, .memory = arrival->item.detail};
    return true;
}

bool mu_tag_probe(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                  mu_message_info *info) {
    return probe(mu_messenger_of(engine), false, pattern_of(from, tag, mask), info);
}

bool mu_active_probe(mu_endpoint *from, mu_message_info *info) {
    return probe(from->messenger, true, pattern_of(from, 0, MU_EXACT_TAG), info);
}
