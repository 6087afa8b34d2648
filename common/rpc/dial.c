#include "rpc/dial.h"

#include "rpc/channel_private.h"
#include "services.h"

#define HEAD_START (250 * MU_MILLISECOND)

/* That channel.h asks for. The second follows a failure, never a delay: a coordinator that is slow
 * to answer has handshakes enough. */
#define TRIES 2

typedef struct attempt {
    mu_dial *dial;
    mu_address address;
    bool proxied;
    unsigned tries;
    mu_channel *channel;
    mu_status failure;
} attempt;

struct mu_dial {
    mu_engine *engine;
    const mu_credentials *credentials;
    bool light; /* as a channel's target */
    mu_time deadline;
    mu_dial_done done;
    void *context;
    mu_timer next;
    attempt *attempts;
    size_t count, begun, failed;
};

void mu_dial_abandon(mu_dial *dial) {
    mu_timer_cancel(&dial->next);
    for (size_t i = 0; i < dial->begun; i++)
        mu_channel_drop(&dial->attempts[i].channel);
    free(dial->attempts);
    free(dial);
}

static void finish(mu_dial *dial, mu_status status, mu_channel *channel) {
    mu_dial_done done = dial->done;
    void *context = dial->context;
    mu_dial_abandon(dial);
    done(context, status, channel);
}

/* The best failure through the proxy and the best without it, unless an attempt got far enough to
 * meet a stranger. */
static mu_status sum_up(const mu_dial *dial) {
    const mu_status *proxied = NULL;
    const mu_status *direct = NULL;
    for (const attempt *tried = dial->attempts; tried < dial->attempts + dial->count; tried++) {
        const mu_status **best = tried->proxied ? &proxied : &direct;
        if (tried->failure.code == MU_UNAUTHENTICATED)
            return tried->failure;
        if (!*best)
            *best = &tried->failure;
    }
    if (!proxied || !direct)
        return dial->attempts->failure;
    return MU_ERROR(proxied->code, "%s; without the proxy, %s", proxied->message, direct->message);
}

static void note_failure(attempt *failed, mu_status status) {
    mu_dial *dial = failed->dial;
    failed->failure = status;
    if (++dial->failed == dial->count)
        finish(dial, sum_up(dial), NULL);
    else if (dial->begun < dial->count)
        mu_timer_set(dial->engine, &dial->next, 0);
}

static mu_status begin_attempt(attempt *next);

static void on_health(void *context, mu_status status, const mu_pb_health_check_response *reply) {
    attempt *tried = context;
    if (reply)
        finish(tried->dial, MU_OK, MU_TAKE(tried->channel));
    else if (status.code != MU_UNAVAILABLE || tried->tries == TRIES ||
             mu_failed(begin_attempt(tried)))
        note_failure(tried, status);
}

static mu_status begin_attempt(attempt *next) {
    const mu_dial *dial = next->dial;
    MU_SCOPED(mu_proxy_clear) mu_proxy proxy = {0};
    next->tries++;
    mu_channel_drop(&next->channel);
    if (next->proxied)
        MU_TRY(mu_proxy_read(&proxy));
    mu_channel_target target = mu_channel_target_of(NULL);
    target.light = dial->light;
    MU_TRY(mu_channel_open_through(&proxy, dial->engine, dial->credentials, &target, &next->address,
                                   &next->channel));
    return mu_rpc_health_v1_health_check_start(next->channel, &MU_PB(health_check_request),
                                               dial->deadline, on_health, next, NULL);
}

static void try_next(mu_timer *timer) {
    mu_dial *dial = MU_OWNER(timer, mu_dial, next);
    attempt *next = &dial->attempts[dial->begun++];
    if (dial->begun < dial->count)
        mu_timer_set(dial->engine, &dial->next, mu_now() + HEAD_START);
    mu_status status = mu_failed(next->failure) ? next->failure : begin_attempt(next);
    if (mu_failed(status))
        note_failure(next, status);
}

static mu_status plan_attempts(mu_dial *dial, bool with_proxy) {
    const mu_strings *addresses = &dial->credentials->addresses;
    MU_TRY(MU_NEW_ARRAY(dial->attempts, addresses->count * (with_proxy ? 2 : 1)));
    for (size_t i = 0; i < addresses->count; i++) {
        attempt planned = {.dial = dial};
        planned.failure =
            mu_address_parse(addresses->items[i], MU_COORDINATOR_PORT, &planned.address);
        if (with_proxy && !mu_failed(planned.failure) && !mu_proxy_exempts(&planned.address))
            dial->attempts[dial->count++] =
                (attempt){.dial = dial, .address = planned.address, .proxied = true};
        dial->attempts[dial->count++] = planned;
    }
    return MU_OK;
}

static mu_status start(mu_engine *engine, const mu_credentials *credentials, mu_dial_routes routes,
                       mu_time deadline, mu_dial_done done, void *context, mu_dial **out) {
    if (credentials->addresses.count == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the coordinator's address is not known");
    MU_SCOPED(mu_free_drop) mu_dial *dial = NULL;
    MU_TRY(MU_NEW(dial));
    *dial = (mu_dial){.engine = engine,
                      .credentials = credentials,
                      .deadline = deadline,
                      .done = done,
                      .context = context,
                      .next.fire = try_next};
    MU_TRY(plan_attempts(dial, routes == MU_DIAL_PROXY_FIRST && mu_proxy_is_named()));
    mu_timer_set(engine, &dial->next, 0);
    *out = MU_TAKE(dial);
    return MU_OK;
}

mu_status mu_dial_start(mu_engine *engine, const mu_credentials *credentials, mu_time deadline,
                        mu_dial_done done, void *context, mu_dial **out) {
    MU_TRY(start(engine, credentials, MU_DIAL_DIRECT, deadline, done, context, out));
    (*out)->light = true;
    return MU_OK;
}

typedef struct outcome {
    bool known;
    mu_status status;
    mu_channel *channel;
} outcome;

static void keep_outcome(void *context, mu_status status, mu_channel *channel) {
    *(outcome *)context = (outcome){true, status, channel};
}

mu_status mu_dial_wait(mu_engine *engine, const mu_credentials *credentials, mu_dial_routes routes,
                       mu_time deadline, mu_channel **out) {
    outcome result = {0};
    mu_dial *dial = NULL;
    MU_TRY(start(engine, credentials, routes, deadline, keep_outcome, &result, &dial));
    while (!result.known && !mu_engine_is_stopped(engine))
        mu_engine_step(engine, MU_NEVER);
    if (!result.known) {
        mu_dial_abandon(dial);
        return MU_ERROR(MU_CANCELLED, "stopped before reaching the coordinator");
    }
    *out = result.channel;
    return result.status;
}
