#include "coordinator/experts/drains.h"

#include "base/text.h"
#include "services.h"

struct mu_drains {
    const mu_experts *experts;
    mu_list all;
};

typedef struct drain {
    mu_list link;
    mu_drains *drains;
    char worker_id[MU_ID_SIZE];
    mu_request *request;
    mu_commit *saving;
    bool judged;       /* the plans know of it */
    uint64_t reported; /* bytes left */
} drain;

static void end_drain(drain *self, mu_status outcome) {
    if (mu_failed(outcome))
        mu_request_fail(self->request, outcome);
    else
        mu_rpc_coordinator_drain_worker_reply(self->request, &MU_PB(drain_worker_progress));
    if (self->saving)
        mu_commit_disown(self->saving);
    mu_list_remove(&self->link);
    free(self);
}

static void report(drain *self) {
    if (!self->judged)
        return;
    uint64_t left = 0;
    MU_LIST_EACH (at, &self->drains->experts->registry->models) {
        const mu_stake *stake =
            mu_ledger_find(&MU_OWNER(at, mu_placed, link)->ledger, self->worker_id);
        left += stake ? stake->sums.wanted_bytes + stake->sums.unwanted_bytes : 0;
    }
    if (left == 0) {
        end_drain(self, MU_OK);
    } else if (left != self->reported) {
        self->reported = left;
        mu_rpc_coordinator_drain_worker_report(self->request,
                                               &MU_PB(drain_worker_progress, .bytes_left = left));
    }
}

void mu_drains_report(mu_drains *drains) {
    MU_LIST_EACH (at, &drains->all)
        report(MU_OWNER(at, drain, link));
}

static mu_status find_obstacle(const drain *self) {
    MU_LIST_EACH (at, &self->drains->experts->registry->models) {
        const mu_placed *placed = MU_OWNER(at, mu_placed, link);
        const mu_stake *stake = mu_ledger_find(&placed->ledger, self->worker_id);
        if (stake && stake->sums.wanted + stake->sums.unwanted > 0 && mu_failed(placed->problem))
            return MU_ERROR(MU_FAILED_PRECONDITION,
                            "the experts of '%s' cannot leave worker %s: without it, %s",
                            mu_placed_name(placed), self->worker_id, placed->problem.message);
    }
    return MU_OK;
}

/* After a restart, one that has not come back yet may still be serving, or have room. */
static bool any_recovering(const mu_registry *registry) {
    MU_LIST_EACH (at, &registry->models)
        if (mu_ledger_is_recovering(&MU_OWNER(at, mu_placed, link)->ledger))
            return true;
    return false;
}

static void judge(drain *self) {
    const mu_experts *experts = self->drains->experts;
    mu_roster_entry *worker = mu_roster_find(experts->roster, self->worker_id);
    if (self->saving || any_recovering(experts->registry))
        return;
    self->judged = true;
    /* One that is away serves nothing, so there is nothing to wait for. */
    if (!worker || !worker->presence.serving) {
        end_drain(self, MU_OK);
        return;
    }
    if (!worker->presence.draining) {
        end_drain(self, MU_ERROR(MU_ABORTED, "the drain of worker %s was called off", worker->id));
        return;
    }
    mu_status obstacle = find_obstacle(self);
    if (!mu_failed(obstacle)) {
        report(self);
        return;
    }
    worker->presence.draining = false;
    mu_status saved = mu_roster_save(experts->registry->store, worker, NULL, NULL, NULL);
    mu_roster_announce(experts->roster, worker, MU_EFFECT_CHANGED);
    end_drain(self, mu_failed(saved) ? saved : obstacle);
}

void mu_drains_judge(mu_drains *drains) {
    MU_LIST_EACH (at, &drains->all)
        judge(MU_OWNER(at, drain, link));
}

static void on_saved(void *context, mu_status outcome) {
    drain *self = context;
    const mu_roster *roster = self->drains->experts->roster;
    const mu_roster_entry *worker = mu_roster_find(roster, self->worker_id);
    self->saving = NULL;
    if (mu_failed(outcome) || !worker)
        end_drain(self, outcome);
    else
        mu_roster_announce(roster, worker, MU_EFFECT_CHANGED);
}

static void on_caller_gone(void *self, mu_request *request) {
    (void)request;
    end_drain(self, MU_CALLER_HAS_LEFT);
}

static mu_status serve_drain(void *context, mu_request *request,
                             const mu_pb_drain_worker_request *wish) {
    mu_drains *drains = context;
    mu_roster_entry *worker = mu_roster_find(drains->experts->roster, wish->id);
    if (!worker)
        return MU_ERROR(MU_NOT_FOUND, "there is no worker '%.64s'; see 'muster status'", wish->id);
    MU_SCOPED(mu_free_drop) drain *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (drain){.drains = drains, .request = request};
    MU_SET_TEXT(self->worker_id, worker->id);
    worker->presence.draining = true;
    MU_TRY(mu_roster_save(drains->experts->registry->store, worker, on_saved, self, &self->saving));
    mu_roster_announce(drains->experts->roster, worker, MU_EFFECT_CHANGED);
    mu_list_append(&drains->all, &self->link);
    mu_request_watch(request, on_caller_gone, MU_TAKE(self));
    return MU_OK;
}

mu_status mu_drains_serve(mu_server *server, const mu_experts *experts, mu_drains **out) {
    MU_TRY(MU_NEW(*out));
    (*out)->experts = experts;
    mu_list_init(&(*out)->all);
    mu_rpc_coordinator_drain_worker_serve(server, serve_drain, *out);
    return MU_OK;
}

void mu_drains_destroy(mu_drains *drains) {
    MU_LIST_EACH (at, &drains->all)
        end_drain(MU_OWNER(at, drain, link), MU_SHUTTING_DOWN("coordinator"));
    free(drains);
}
