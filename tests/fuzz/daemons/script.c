#include "daemons/script.h"

#include "daemons/cluster.h"
#include "daemons/fixtures.h"
#include "daemons/recall.h"
#include "support/coding.h"
#include "support/input.h"
#include "support/mutator.h"
#include "trust/key.h"

enum {
    MOST_CALLS = 24
};

typedef struct call {
    const method_type *type;
    caller who;
    mu_call *open; /* NULL once it has ended */
    bool sending;
    size_t replies;
} call;

static struct stage {
    bool sure, hurried;
    caller who;
    call calls[MOST_CALLS];
    size_t count;
    mu_status outcome;
} stage;

/* Each method, but with messages that are bytes. They outlive the calls that are abandoned. */
static mu_method *verbatim_methods;
static char *public_key;

static void receive(mu_any_function unused, void *context, mu_status status, const void *reply) {
    (void)unused;
    call *self = context;
    check_outcome(mu_within(status, "%s", self->type->method->path));
    if (!mu_failed(stage.outcome))
        stage.outcome = mu_within(status, "%s", self->type->method->path);
    if (reply) {
        note_reply(contents_of(reply), self->type->reply.message);
        self->replies++;
    }
    if (!reply || !self->type->method->server_streams)
        self->open = NULL;
}

void declare_script(void) {
    static const char *const directions[] = {
        [AS] = "as", [HURRY] = "hurry", [FINISH] = "finish", [ABANDON] = "abandon"};
    for (uint32_t number = AS; number < MU_COUNT(directions); number++)
        declare_field(&input_type, (field_type){.name = directions[number], .number = number});

    size_t count = 0;
    const method_type *methods = list_methods(&count);
    MUST(MU_NEW_ARRAY(verbatim_methods, count));
    for (size_t i = 0; i < count; i++) {
        declare_field(&input_type, methods[i].request);
        verbatim_methods[i] = *methods[i].method;
        verbatim_methods[i].request = verbatim_methods[i].reply = &verbatim_codec;
        verbatim_methods[i].receive = receive;
    }

    MU_SCOPED(mu_free_drop) char *key = NULL;
    MUST(mu_key_generate(&key));
    MUST(mu_key_public(key, &public_key));
}

static caller choose_caller(const mu_method *method) {
    caller who = stage.who;
    while (!method->access.anyone &&
           mu_failed(mu_identity_check_access(&credentials_of(who)->identity, method->access)))
        who = (who + 1) % CALLERS;
    return who;
}

static mu_channel *choose_channel(const mu_service *service, caller who) {
    if (service == &mu_rpc_flwr_proto_flower_service)
        return channel_to(AT_FLOWER, who, recall_text("flower"));
    if (mu_text_starts_with(service->name, "xgboost."))
        return channel_to(AT_XGBOOST, who, recall_text("xgboost"));
    return channel_to(service == &mu_rpc_worker ? AT_WORKER : AT_COORDINATOR, who, NULL);
}

/* Until it ends, or has more replies than this. */
static void await(const call *awaited, size_t replies) {
    for (mu_time deadline = mu_now() + PATIENCE; awaited->open && awaited->replies <= replies;) {
        if (!stir() && !stage.sure)
            return;
        if (mu_now() > deadline)
            MUST(MU_ERROR(MU_DEADLINE_EXCEEDED, "%s hangs", awaited->type->method->path));
    }
}

static call *find_stream(const method_type *type, caller who) {
    for (call *each = stage.calls; each < stage.calls + stage.count; each++)
        if (each->open && each->sending && each->type == type && each->who == who)
            return each;
    return NULL;
}

/* NULL if there is no room or no such port. */
static call *start_call(const method_type *type, caller who, const mu_buffer *request) {
    mu_channel *channel = choose_channel(type->service, who);
    if (!channel || stage.count == MOST_CALLS)
        return NULL;
    call *started = &stage.calls[stage.count++];
    *started = (call){type, who, .sending = type->method->client_streams};
    MUST(mu_call_start(channel, &verbatim_methods[type - list_methods(&(size_t){0})],
                       started->sending ? NULL : request, MU_NEVER, NULL, started, &started->open));
    /* A greeting is no answer to a request, and may hold something to recall. */
    if (type->method->greets && !stage.hurried)
        await(started, 0);
    return started;
}

static void send_request(const method_type *type, mu_reader fields) {
    MU_SCOPED(mu_buffer_clear) mu_buffer request = {0};
    add_request(&request, fields, type->request.message);
    caller who = choose_caller(type->method);
    call *carrier = find_stream(type, who);
    if (!carrier)
        carrier = start_call(type, who, &request);
    if (carrier && carrier->open && carrier->sending)
        MUST(mu_call_send(carrier->open, &request));
    if (carrier && !stage.hurried)
        await(carrier, carrier->replies);
    stage.hurried = false;
}

static void abandon(call *unwanted) {
    if (unwanted->open)
        mu_call_abandon(MU_TAKE(unwanted->open));
}

static void finish(call *awaited) {
    if (awaited->open && awaited->sending)
        mu_call_finish_sending(awaited->open);
    awaited->sending = false;
    await(awaited, SIZE_MAX);
}

static void perform(wire_field step) {
    const method_type *type = method_numbered(step.number);
    if (type)
        send_request(type, step.bytes);
    else if (step.number == AS)
        stage.who = (caller)(step.value % CALLERS);
    else if (step.number == HURRY)
        stage.hurried = true;
    else if ((step.number == FINISH || step.number == ABANDON) && step.value < stage.count)
        (step.number == FINISH ? finish : abandon)(&stage.calls[stage.count - 1 - step.value]);
}

static void note_fixtures(const mu_pb_status_reply *status) {
    MU_SCOPED(mu_buffer_clear) mu_buffer reply = {0};
    add_encoded(&reply, mu_rpc_coordinator_status.reply, status);
    forget_replies();
    note_reply(contents_of(&reply), type_of_method(&mu_rpc_coordinator_status)->reply.message);
    note_text("public_key", public_key);
}

mu_status run_script(mu_reader script, bool sure) {
    note_fixtures(restore_fixtures());
    stage = (struct stage){.sure = sure};
    for (wire_field step; take_field(&script, &step);)
        perform(step);
    settle();
    for (size_t i = 0; i < stage.count; i++)
        abandon(&stage.calls[i]);
    close_passing_channels();
    settle();
    return stage.outcome;
}
