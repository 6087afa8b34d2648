#include "rpc/dial.h"

#include "services.h"

#define HEAD_START (250 * MU_MILLISECOND)

/* Over all the addresses; channel.h says why there are two. */
#define ROUNDS 2

typedef struct attempt {
    mu_dial *dial;
    mu_channel *channel;
} attempt;

struct mu_dial {
    mu_engine *engine;
    const mu_credentials *credentials;
    mu_time deadline;
    mu_dial_done done;
    void *context;
    mu_timer next;
    attempt *attempts;
    size_t count, begun, failed;
    mu_status failure;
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

/* Keeps the best address's failure, unless another address got far enough to meet a stranger. */
static void note_failure(attempt *failed, mu_status status) {
    mu_dial *dial = failed->dial;
    if (dial->failure.code != MU_UNAUTHENTICATED &&
        (failed == dial->attempts || status.code == MU_UNAUTHENTICATED))
        dial->failure = status;
    if (++dial->failed == dial->count)
        finish(dial, dial->failure, NULL);
    else if (dial->begun < dial->count)
        mu_timer_set(dial->engine, &dial->next, 0);
}

static void on_health(void *context, mu_status status, const mu_pb_health_check_response *reply) {
    attempt *tried = context;
    if (reply)
        finish(tried->dial, MU_OK, MU_TAKE(tried->channel));
    else
        note_failure(tried, status);
}

static mu_status begin_attempt(attempt *next, const char *address) {
    const mu_dial *dial = next->dial;
    MU_TRY(mu_channel_open(dial->engine, dial->credentials, NULL, address, &next->channel));
    return mu_rpc_health_v1_health_check_start(next->channel, &MU_PB(health_check_request),
                                               dial->deadline, on_health, next, NULL);
}

static void try_next_address(mu_timer *timer) {
    mu_dial *dial = MU_OWNER(timer, mu_dial, next);
    const mu_strings *addresses = &dial->credentials->addresses;
    size_t index = dial->begun++;
    if (dial->begun < dial->count)
        mu_timer_set(dial->engine, &dial->next, mu_now() + HEAD_START);
    dial->attempts[index].dial = dial;
    mu_status status =
        begin_attempt(&dial->attempts[index], addresses->items[index % addresses->count]);
    if (mu_failed(status))
        note_failure(&dial->attempts[index], status);
}

mu_status mu_dial_start(mu_engine *engine, const mu_credentials *credentials, mu_time deadline,
                        mu_dial_done done, void *context, mu_dial **out) {
    if (credentials->addresses.count == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the coordinator's address is not known");
    MU_SCOPED(mu_free_drop) mu_dial *dial = NULL;
    MU_TRY(MU_NEW(dial));
    *dial = (mu_dial){.engine = engine,
                      .credentials = credentials,
                      .deadline = deadline,
                      .done = done,
                      .context = context,
                      .count = ROUNDS * credentials->addresses.count,
                      .next.fire = try_next_address};
    MU_TRY(MU_NEW_ARRAY(dial->attempts, dial->count));
    mu_timer_set(engine, &dial->next, 0);
    *out = MU_TAKE(dial);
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

mu_status mu_dial_wait(mu_engine *engine, const mu_credentials *credentials, mu_time deadline,
                       mu_channel **out) {
    outcome result = {0};
    mu_dial *dial = NULL;
    MU_TRY(mu_dial_start(engine, credentials, deadline, keep_outcome, &result, &dial));
    while (!result.known)
        mu_engine_step(engine, MU_NEVER);
    *out = result.channel;
    return result.status;
}
