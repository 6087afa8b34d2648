#include "coordinator/training/crew.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

/* The weight of the latest push in a trainer's speed. */
#define SPEED_SMOOTHING 0.3

void mu_crew_clear(mu_crew *crew) {
    for (size_t i = 0; i < crew->count; i++)
        free(crew->trainers[i]);
    free(crew->trainers);
    *crew = (mu_crew){0};
}

uint32_t mu_crew_count(const mu_crew *crew, bool (*matches)(const mu_trainer_entry *trainer)) {
    uint32_t count = 0;
    for (size_t i = 0; i < crew->count; i++)
        count += matches(crew->trainers[i]);
    return count;
}

uint32_t mu_crew_shards(const mu_crew *crew) {
    uint32_t shards = 0;
    for (size_t i = 0; i < crew->count; i++)
        if (mu_trainer_is_connected(crew->trainers[i]))
            shards = MU_MAX(shards, crew->trainers[i]->shard + 1);
    return shards;
}

mu_trainer_entry *mu_crew_find(const mu_crew *crew, const char *identity, const char *name) {
    for (size_t i = 0; i < crew->count; i++)
        if (mu_text_equal(crew->trainers[i]->name, name) &&
            mu_text_equal(crew->trainers[i]->identity, identity))
            return crew->trainers[i];
    return NULL;
}

/* A join can be held up until after its process has died, so the order of two joins says nothing.
 * A process is known to be superseded once another has both joined after it and called. */
static bool is_superseded(const mu_trainer_entry *known, uint64_t client) {
    for (size_t i = 0; i < MU_REMEMBERED_CLIENTS; i++)
        if (known->former_clients[i] == client)
            return known->has_called && known->client != client;
    return false;
}

/* A process that mends its connection before it would have been declared dead has never left. */
static mu_status check_return(const mu_crew *crew, const mu_trainer_entry *known, uint64_t client,
                              mu_time now) {
    if (is_superseded(known, client))
        return MU_ERROR(MU_FAILED_PRECONDITION, "another trainer has joined as '%s'", known->name);
    bool in_time = known->state != MU_TRAINER_DEAD &&
                   now - known->heard <= mu_span_of(crew->settings->heartbeat_timeout);
    if (crew->settings->allow_rejoin || (known->client == client && in_time))
        return MU_OK;
    return MU_ERROR(MU_FAILED_PRECONDITION,
                    "it has been in run '%s' before, which allows no rejoining",
                    crew->settings->name);
}

static mu_status claim_shard(const mu_trainer_entry *const *holders, uint32_t shard,
                             uint32_t *out) {
    if (shard >= MU_MAX_TRAINERS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a shard must be below %d", MU_MAX_TRAINERS);
    if (holders[shard])
        return MU_ERROR(MU_ALREADY_EXISTS, "shard %" PRIu32 " belongs to the live trainer '%s'",
                        shard, holders[shard]->name);
    *out = shard;
    return MU_OK;
}

static mu_status choose_shard(const mu_crew *crew, const mu_identity *caller,
                              const mu_pb_join_run_request *wish, const mu_trainer_entry *known,
                              uint32_t *out) {
    const mu_trainer_entry *holders[MU_MAX_TRAINERS] = {0};
    for (size_t i = 0; i < crew->count; i++)
        if (crew->trainers[i] != known && mu_trainer_is_connected(crew->trainers[i]))
            holders[crew->trainers[i]->shard] = crew->trainers[i];
    if (wish->wish_case == MU_PB_JOIN_RUN_REQUEST_HAS_SHARD) {
        MU_TRY(mu_identity_check_rank(caller, wish->shard));
        return claim_shard(holders, wish->shard, out);
    }
    if (caller->scope.has_rank)
        return claim_shard(holders, caller->scope.rank, out);
    uint32_t former = known ? known->shard : 0;
    if (wish->wish_case == MU_PB_JOIN_RUN_REQUEST_HAS_FORMER_SHARD)
        former = wish->former_shard;
    if (former < MU_MAX_TRAINERS && !holders[former]) {
        *out = former;
        return MU_OK;
    }
    for (*out = 0; *out < MU_MAX_TRAINERS; ++*out)
        if (!holders[*out])
            return MU_OK;
    return MU_ERROR(MU_RESOURCE_EXHAUSTED, "a run has at most %d trainers", MU_MAX_TRAINERS);
}

/* A full table has one that has gone, as a shard was free. */
static void forget_one(mu_crew *crew) {
    size_t i = 0;
    while (mu_trainer_is_connected(crew->trainers[i]))
        i++;
    free(crew->trainers[i]);
    memmove(&crew->trainers[i], &crew->trainers[i + 1], (--crew->count - i) * sizeof(void *));
}

static mu_status add(mu_crew *crew, const char *identity, const char *name,
                     mu_trainer_entry **out) {
    MU_TRY(mu_reserve(&crew->trainers, &crew->capacity, crew->count + 1, sizeof(void *)));
    MU_TRY(MU_NEW(*out));
    if (crew->count == MU_MAX_TRAINERS)
        forget_one(crew);
    **out = (mu_trainer_entry){.id = ++crew->last_id, .last_loss = NAN};
    MU_SET_TEXT((*out)->identity, identity);
    MU_SET_TEXT((*out)->name, name);
    crew->trainers[crew->count++] = *out;
    return MU_OK;
}

static mu_pb_trainer_profile copy_profile(const mu_pb_trainer_profile *given) {
    mu_pb_trainer_profile out = given ? *given : MU_PB(trainer_profile);
    out.base = MU_PB(trainer_profile).base; /* without the unknown fields, which it would borrow */
    return out;
}

static void change_process(mu_trainer_entry *trainer, uint64_t client) {
    uint64_t *former = trainer->former_clients;
    memmove(former + 1, former, (MU_REMEMBERED_CLIENTS - 1) * sizeof *former);
    *former = trainer->client;
    trainer->client = client;
    trainer->has_called = trainer->paused = false;
    memset(trainer->counted_ids, 0, sizeof trainer->counted_ids);
}

mu_status mu_crew_join(mu_crew *crew, const mu_identity *caller, const mu_pb_join_run_request *wish,
                       mu_time now, mu_trainer_entry **out) {
    MU_TRY(mu_name_check(wish->name));
    mu_trainer_entry *trainer = mu_crew_find(crew, caller->id, wish->name);
    uint32_t shard = 0;
    if (trainer)
        MU_TRY(check_return(crew, trainer, wish->client, now));
    MU_TRY(choose_shard(crew, caller, wish, trainer, &shard));
    if (!trainer)
        MU_TRY(add(crew, caller->id, wish->name, &trainer));
    if (trainer->client != wish->client)
        change_process(trainer, wish->client);
    if (!mu_trainer_is_connected(trainer)) {
        trainer->state = MU_TRAINER_PENDING;
        trainer->changed = now;
    }
    trainer->profile = copy_profile(wish->profile);
    trainer->shard = shard;
    trainer->heard = now;
    mu_crew_plan_batches(crew);
    *out = trainer;
    return MU_OK;
}

void mu_trainer_hear(mu_trainer_entry *trainer, mu_time now) {
    trainer->heard = now;
    trainer->has_called = true;
}

void mu_trainer_depart(mu_trainer_entry *trainer, mu_trainer_state state, mu_time now) {
    trainer->state = state;
    trainer->connected_before += now - trainer->changed;
    trainer->changed = now;
}

mu_time mu_crew_death_of(const mu_crew *crew, const mu_trainer_entry *trainer) {
    if (!mu_trainer_is_connected(trainer) || trainer->heartless)
        return MU_NEVER;
    return trainer->heard + mu_span_of(crew->settings->heartbeat_timeout);
}

void mu_crew_wake(mu_crew *crew, mu_time due, mu_time now) {
    if (now - due <= mu_span_of(crew->settings->heartbeat_timeout) / MU_BEATS_PER_TIMEOUT)
        return;
    for (size_t i = 0; i < crew->count; i++)
        if (mu_trainer_is_connected(crew->trainers[i]))
            crew->trainers[i]->heard = now;
}

bool mu_trainer_has_pushed(const mu_trainer_entry *trainer, uint64_t id) {
    for (size_t i = 0; id && i < MU_REMEMBERED_PUSHES; i++)
        if (trainer->counted_ids[i] == id)
            return true;
    return false;
}

void mu_trainer_count_push(mu_trainer_entry *trainer, uint64_t id, const mu_pb_push_header *header,
                           mu_time now) {
    trainer->counted_ids[trainer->pushes++ % MU_REMEMBERED_PUSHES] = id;
    trainer->local_step = header->local_step ? header->local_step : trainer->pushes;
    trainer->last_loss = header->loss;
    mu_trainer_measure(trainer, header, now);
}

void mu_trainer_measure(mu_trainer_entry *trainer, const mu_pb_push_header *header, mu_time now) {
    double seconds =
        header->seconds > 0 ? header->seconds : mu_seconds(now - trainer->given_weights);
    double speed = (double)header->samples / seconds;
    if (!isnormal(speed))
        return;
    double weight = trainer->samples_per_second > 0 ? SPEED_SMOOTHING : 1;
    trainer->samples_per_second += weight * (speed - trainer->samples_per_second);
}
