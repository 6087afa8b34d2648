#include "coordinator/compat/flower.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "coordinator/compat/flower_arrays.h"
#include "coordinator/training/seat.h"
#include "coordinator/training/tally.h"
#include "services.h"
#include "trust/key.h"

/* It frees itself once its stream has ended and its chore is done. */
typedef struct client {
    mu_seat seat;
    mu_request *stream; /* NULL once it has ended */
    mu_flower_verb awaited;
    bool cannot_evaluate;
    uint64_t fits;
    mu_time instructed;

    mu_pb_assignment *assignment;
    mu_flower_offer offer;

    /* The intake's, while `busy`. So is the offer. */
    mu_chore chore;
    bool busy;
    mu_status (*then)(struct client *self, mu_status outcome);
    const mu_run_settings *settings;
    mu_request *reply; /* keeps the result alive */
    const mu_flower_result *result;
    mu_push *push;
    mu_layout first_layout;
    mu_parts first_weights;
} client;

static void forget_assignment(client *self) {
    if (self->reply)
        mu_request_dismiss(MU_TAKE(self->reply));
    mu_pb_drop(&self->assignment);
    mu_flower_offer_clear(&self->offer);
    mu_push_drop(&self->push);
    mu_layout_clear(&self->first_layout);
    mu_parts_clear(&self->first_weights);
}

/* Follows every event, and may free the client. */
static void settle(client *self, mu_status outcome) {
    if (self->stream && mu_failed(outcome))
        mu_request_abort(MU_TAKE(self->stream), outcome);
    if (self->stream)
        return;
    mu_seat_leave(&self->seat);
    if (self->busy)
        return;
    forget_assignment(self);
    free(self);
}

static void on_chore_done(mu_chore *chore, mu_status outcome) {
    client *self = MU_OWNER(chore, client, chore);
    self->busy = false;
    settle(self, self->stream ? self->then(self, outcome) : MU_OK);
}

/* `then` runs after `work`, unless the client has gone. */
static void delegate(client *self, mu_status (*work)(mu_chore *chore),
                     mu_status (*then)(client *self, mu_status outcome)) {
    self->chore = (mu_chore){.work = work, .done = on_chore_done};
    self->then = then;
    self->busy = true;
    mu_runner_submit(mu_run_intake(self->seat.run), &self->chore);
}

static void instruct(client *self, mu_flower_verb verb, mu_pb_config_entry **config, size_t count) {
    const mu_flower_offer *offer = &self->offer;
    mu_flower_instruction instruction = {
        verb, offer->arrays, offer->base.count ? offer->layout->count : 0, config, count};
    mu_rpc_flwr_proto_flower_service_join_report(self->stream, &instruction);
    mu_seat_note_traffic(&self->seat, 0, offer->arrays ? offer->bytes : 0);
    self->awaited = verb;
    self->instructed = mu_now();
}

static void fit_or_dismiss(client *self) {
    if (self->assignment->finished) {
        mu_rpc_flwr_proto_flower_service_join_reply(
            MU_TAKE(self->stream), &(mu_flower_instruction){.verb = MU_FLOWER_DISCONNECT});
        return;
    }
    instruct(self, MU_FLOWER_FIT, self->assignment->config, self->assignment->n_config);
    mu_flower_offer_drop_arrays(&self->offer);
}

static mu_status convert_offer(mu_chore *chore) {
    return mu_flower_offer_convert(&MU_OWNER(chore, client, chore)->offer);
}

static mu_status send_offer(client *self, mu_status converted) {
    MU_TRY(converted);
    const mu_pb_assignment *assignment = self->assignment;
    if (assignment->evaluate && !self->cannot_evaluate)
        instruct(self, MU_FLOWER_EVALUATE, assignment->evaluation_config,
                 assignment->n_evaluation_config);
    else
        fit_or_dismiss(self);
    return MU_OK;
}

static mu_status begin(client *self, const mu_pb_assignment *assignment, const mu_parts *weights) {
    if (assignment->send_weights) {
        instruct(self, MU_FLOWER_GET_PARAMETERS, NULL, 0);
        return MU_OK;
    }
    MU_TRY(MU_PB_CLONE(self->assignment, assignment));
    mu_status made = mu_flower_offer_make(mu_run_layout(self->seat.run), weights, &self->offer);
    if (mu_failed(made))
        return mu_seat_refuse(&self->seat, made);
    if (!mu_flower_offer_needs_converting(&self->offer))
        return send_offer(self, MU_OK);
    delegate(self, convert_offer, send_offer);
    return MU_OK;
}

static void on_assigned(mu_seat *seat, const mu_pb_assignment *assignment,
                        const mu_parts *weights) {
    client *self = MU_OWNER(seat, client, seat);
    settle(self, begin(self, assignment, weights));
}

/* To be late is no fault. After any other refusal the client would only do the same again. */
static mu_status ask_again(client *self, mu_status verdict) {
    if (verdict.code != MU_ABORTED)
        MU_TRY(verdict);
    forget_assignment(self);
    mu_seat_ask(&self->seat);
    return MU_OK;
}

static mu_status read_weights(mu_chore *chore) {
    client *self = MU_OWNER(chore, client, chore);
    return mu_flower_read_weights(self->result, self->settings, &self->first_layout,
                                  &self->first_weights);
}

static mu_status give_weights(client *self, mu_status read) {
    if (mu_failed(read))
        return mu_seat_refuse(&self->seat, mu_within(read, "get_parameters"));
    return ask_again(self,
                     mu_seat_give_weights(&self->seat, &self->first_layout, &self->first_weights));
}

/* A result's metrics, as the fields of a message. They borrow from it. */
typedef struct metric_list {
    mu_pb_metric items[MU_MAX_METRICS];
    mu_pb_metric *pointers[MU_MAX_METRICS];
    size_t count;
} metric_list;

static void list_metrics(const mu_flower_result *result, metric_list *out) {
    out->count = MU_MIN(result->metric_count, (size_t)MU_MAX_METRICS);
    for (size_t i = 0; i < out->count; i++) {
        out->items[i] =
            MU_PB(metric, .name = result->metrics[i].name, .value = result->metrics[i].value);
        out->pointers[i] = &out->items[i];
    }
}

static double training_loss(const mu_flower_result *result) {
    for (size_t i = 0; i < result->metric_count; i++)
        if (mu_text_equal(result->metrics[i].name, "loss") ||
            mu_text_equal(result->metrics[i].name, "train_loss"))
            return result->metrics[i].value;
    return NAN;
}

static mu_pb_push_header header_of(const client *self, metric_list *metrics) {
    list_metrics(self->result, metrics);
    return MU_PB(
        push_header, .lineage = self->assignment->lineage, .base_step = self->assignment->step,
        .samples = (uint64_t)MU_MAX(self->result->examples, 0), .loss = training_loss(self->result),
        .delta = true, .seconds = mu_seconds(mu_now() - self->instructed), .local_step = self->fits,
        .n_metrics = metrics->count, .metrics = metrics->pointers);
}

static mu_status read_delta(mu_chore *chore) {
    client *self = MU_OWNER(chore, client, chore);
    return mu_flower_read_delta(self->result, &self->offer, self->push);
}

static mu_status count_push(client *self, mu_status read) {
    if (mu_failed(read))
        return mu_seat_refuse(&self->seat, read);
    metric_list metrics;
    mu_pb_push_header header = header_of(self, &metrics);
    return ask_again(self,
                     mu_seat_count_push(&self->seat, self->fits, &header, MU_TAKE(self->push)));
}

static mu_status take_fit(client *self) {
    self->fits++;
    metric_list metrics;
    mu_pb_push_header header = header_of(self, &metrics);
    mu_status verdict = mu_seat_open_push(&self->seat, &header, &self->push);
    if (mu_failed(verdict))
        return ask_again(self, verdict);
    delegate(self, read_delta, count_push);
    return MU_OK;
}

static mu_status report_evaluation(client *self) {
    metric_list metrics;
    list_metrics(self->result, &metrics);
    return mu_seat_report_evaluation(
        &self->seat,
        &MU_PB(report_evaluation_request, .step = self->assignment->step,
               .samples = (uint64_t)MU_MAX(self->result->examples, 0), .loss = self->result->loss,
               .n_metrics = metrics.count, .metrics = metrics.pointers));
}

static void take_evaluation(client *self) {
    self->cannot_evaluate = self->result->code != 0;
    /* The run has recorded a refusal, which is no reason to stop training. */
    if (!self->cannot_evaluate)
        (void)mu_failed(report_evaluation(self));
    mu_request_dismiss(MU_TAKE(self->reply));
    fit_or_dismiss(self);
}

static mu_status take_result(client *self) {
    const mu_flower_result *result = self->result;
    if (result->verb == MU_FLOWER_EVALUATE) {
        take_evaluation(self);
        return MU_OK;
    }
    if (result->code != 0)
        return mu_seat_refuse(
            &self->seat,
            MU_ERROR(MU_INVALID_ARGUMENT, "it gave Flower's status %d: %s%s", result->code,
                     result->remark,
                     result->verb == MU_FLOWER_FIT ? "" : "; make the run with --weights"));
    for (size_t i = 0; i < result->array_count; i++)
        mu_seat_note_traffic(&self->seat, mu_unread_size(result->arrays[i]), 0);
    if (result->verb == MU_FLOWER_FIT)
        return take_fit(self);
    delegate(self, read_weights, give_weights);
    return MU_OK;
}

static void hear(client *self, mu_request *reply, const mu_flower_result *result) {
    if (result->verb == self->awaited && self->awaited != MU_FLOWER_NOTHING) {
        self->awaited = MU_FLOWER_NOTHING;
        self->reply = reply;
        self->result = result;
        settle(self, take_result(self));
        return;
    }
    mu_status misstep = MU_ERROR(MU_INVALID_ARGUMENT, "it sent a message that was not asked for");
    if (result->verb == MU_FLOWER_DISCONNECT)
        mu_request_dismiss(MU_TAKE(self->stream));
    settle(self, self->stream ? mu_seat_refuse(&self->seat, misstep) : MU_OK);
    mu_request_dismiss(reply);
}

static void on_unseated(mu_seat *seat, mu_status reason) {
    settle(MU_OWNER(seat, client, seat), reason);
}

static void on_gone(void *context, mu_request *stream) {
    (void)stream;
    settle(context, MU_ERROR(MU_CANCELLED, "the client has closed its side of the stream"));
}

static mu_status greet(mu_run *run, mu_request *stream) {
    MU_SCOPED(mu_free_drop) client *self = NULL;
    MU_SCOPED(mu_free_drop) char *name = NULL;
    uint64_t number = 0;
    MU_TRY(mu_random_number(&number));
    /* Clients in one process share a connection, and so an address. */
    MU_TRY(mu_text_format(&name, "%s-%06" PRIx64, mu_request_peer(stream).text, number >> 40));
    MU_TRY(MU_NEW(self));
    *self = (client){
        .seat = {.assign = on_assigned, .end = on_unseated, .unnamed = true, .heartless = true},
        .stream = stream,
        .settings = mu_run_get_settings(run),
    };
    MU_TRY(mu_seat_take(&self->seat, run, mu_request_identity(stream),
                        &MU_PB(join_run_request, .name = name, .client = number | 1)));
    mu_request_set_call_state(stream, self);
    mu_request_watch(stream, on_gone, self);
    mu_seat_ask(&MU_TAKE(self)->seat);
    return MU_OK;
}

static mu_status join(void *context, mu_request *request, const mu_flower_result *result) {
    if (!result)
        return greet(context, request);
    hear(mu_request_call_state(request), request, result);
    return MU_OK;
}

mu_status mu_flower_serve(mu_engine *engine, mu_run *run, mu_server_options options,
                          mu_server **out) {
    const mu_run_settings *settings = mu_run_get_settings(run);
    options.services[0] = &mu_rpc_flwr_proto_flower_service;
    options.plaintext = settings->plaintext;
    options.ungated = true;
    options.keepalive = mu_span_of(settings->heartbeat_timeout);
    options.max_message_bytes = MU_MAX_FLOWER_BYTES;
    MU_SCOPED(mu_server_drop) mu_server *server = NULL;
    MU_TRY(mu_server_create(engine, &options, &server));
    mu_rpc_flwr_proto_flower_service_join_serve(server, join, run);
    MU_TRY(mu_server_start(server));
    *out = MU_TAKE(server);
    return MU_OK;
}
