/* Tokens that the program around a coordinator asks for. */
#include "coordinator/coordinator.h"

#include <semaphore.h>

#include "base/lock.h"
#include "base/sized.h"
#include "base/text.h"
#include "rpc/control.h"

/* Lives on the stack of the thread that waits for it. */
typedef struct deposit {
    mu_task task;
    mu_coordinator *coordinator;
    const mu_pb_token_claims *claims;
    mu_status outcome;
    sem_t *over;
} deposit;

static void finish_deposit(void *context, mu_status outcome) {
    deposit *pending = context;
    pending->outcome = outcome;
    pending->coordinator->deposits--;
    sem_post(pending->over);
}

static void visit_store(mu_task *task) {
    deposit *pending = MU_OWNER(task, deposit, task);
    mu_store *store = pending->coordinator->members.store;
    mu_token_changes changes = mu_access_token_changes(store, pending->claims);
    mu_status status =
        mu_store_write(store, changes.items, changes.count, finish_deposit, pending, NULL);
    if (mu_failed(status))
        finish_deposit(pending, status);
}

static mu_status hand_in(deposit *pending) {
    mu_coordinator *coordinator = pending->coordinator;
    MU_LOCKED(&coordinator->lock);
    if (coordinator->phase >= MU_PHASE_STOPPING)
        return MU_ERROR(MU_UNAVAILABLE, "the coordinator has been stopped");
    coordinator->deposits++;
    mu_engine_post(coordinator->members.engine, &pending->task);
    while (coordinator->phase == MU_PHASE_READY && coordinator->deposits > 0)
        mu_engine_step(coordinator->members.engine, MU_NEVER);
    return MU_OK;
}

static mu_status store_claims(mu_coordinator *coordinator, const mu_pb_token_claims *claims) {
    MU_SCOPED(sem_destroy) sem_t over;
    sem_init(&over, 0, 0);
    deposit pending = {
        .task.run = visit_store, .coordinator = coordinator, .claims = claims, .over = &over};
    MU_TRY(hand_in(&pending));
    while (sem_wait(&over) != 0)
        continue;
    return pending.outcome;
}

static mu_status make_token(mu_coordinator *coordinator, const mu_pb_create_token_request *wish,
                            char **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    MU_TRY(mu_issuer_make_token(&coordinator->issuer, wish, &made));
    MU_TRY(store_claims(coordinator, made->claims));
    return mu_text_format(out, "%s", made->token);
}

mu_status mu_coordinator_create_token(mu_coordinator *coordinator, const char *run,
                                      const mu_token_options *options, char **out) {
    mu_token_options wanted = {0};
    MU_TRY(mu_read_sized(options, &wanted, sizeof wanted));
    if (!run)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a trainer's token needs the name of its run");
    mu_pb_scope scope =
        MU_PB(scope, .kind = MU_PB_SCOPE_KIND_RUN, .name = (char *)run, .rank = wanted.shard);
    if (wanted.has_shard)
        scope.place_case = MU_PB_SCOPE_HAS_RANK;
    return make_token(coordinator,
                      &MU_PB(create_token_request, .role = MU_PB_ROLE_CLIENT, .scope = &scope,
                             .lifetime_seconds = wanted.lifetime),
                      out);
}

mu_status mu_coordinator_invite_worker(mu_coordinator *coordinator, char **out) {
    return make_token(coordinator, &MU_PB(create_token_request, .role = MU_PB_ROLE_WORKER), out);
}

mu_status mu_coordinator_invite_first_worker(mu_coordinator *coordinator, char **out) {
    bool wanted = coordinator->issuer.authority && !coordinator->options.join_file &&
                  mu_list_is_empty(&coordinator->members.roster->entries);
    return wanted ? mu_coordinator_invite_worker(coordinator, out) : MU_OK;
}
