#include "coordinator/experts/steward.h"

#include "base/text.h"
#include "coordinator/experts/couriers.h"
#include "coordinator/experts/drains.h"
#include "coordinator/experts/planner.h"
#include "coordinator/experts/reliance.h"

#define ROUND_INTERVAL (500 * MU_MILLISECOND)
#define TRAFFIC_INTERVAL (2 * MU_SECOND)

/* For a worker that has left with experts' only copies. It may be restarting, or the whole cluster
 * may be stopping. */
#define SHORT_PATIENCE MU_SECOND

/* Planning takes no more than one part in so many of the engine's time. */
#define REST_FACTOR 20

/* Placement hears of a change of speed by this factor. */
#define SPEED_STEP 1.4

/* Timings are halved each round while they are of more calls than this. */
#define TIMED_CALLS 256

struct mu_steward {
    const mu_experts *experts;
    mu_time patience;
    mu_couriers *couriers;
    mu_drains *drains;
    mu_timer round, counting, planning;
    mu_time planned, rested;
    mu_roster_observer observer;
};

static void plan_soon(void *context) {
    mu_steward *self = context;
    mu_timer_set(self->experts->engine, &self->planning, self->rested);
}

/* Returns whether that changed what the models can have. */
static bool plan(mu_placed *placed, const mu_roster *roster, mu_time now) {
    mu_status before = placed->problem;
    bool changed = false;
    mu_status status = mu_plan_model(placed, roster, now, &changed);
    if (mu_failed(status))
        placed->problem = status;
    if (placed->loading && mu_failed(placed->problem)) {
        mu_registry_abort(placed, mu_within(placed->problem, "a worker was lost during the load"));
        return true;
    }
    if (mu_failed(placed->problem) && !mu_failed(before))
        mu_log_write(&placed->registry->log, MU_LOG_WARNING, "cannot heal '%s': %s",
                     mu_placed_name(placed), placed->problem.message);
    mu_placed_touch(placed);
    return changed || mu_failed(placed->problem) != mu_failed(before);
}

static void plan_all(mu_timer *timer) {
    mu_steward *self = MU_OWNER(timer, mu_steward, planning);
    bool changed = false;
    self->planned = mu_now();
    MU_LIST_EACH (at, &self->experts->registry->models)
        changed |= plan(MU_OWNER(at, mu_placed, link), self->experts->roster, self->planned);
    self->rested = self->planned + REST_FACTOR * (mu_now() - self->planned);
    /* One model may have taken the room of another's extra copies, or be about to. */
    if (changed)
        plan_soon(self);
    else
        mu_drains_judge(self->drains);
}

static bool follow_speed(mu_roster_entry *worker) {
    const mu_pb_usage *usage = worker->heartbeat ? worker->heartbeat->usage : NULL;
    if (!usage || !usage->speed)
        return false;
    double ratio = (double)usage->speed / (double)worker->speed;
    if (ratio < SPEED_STEP && ratio > 1 / SPEED_STEP)
        return false;
    worker->speed = usage->speed;
    return true;
}

static bool has_run_out(const mu_steward *self, mu_time until, mu_time now) {
    return until > self->planned && until <= now;
}

/* Returns whether the model needs planning. */
static bool look_over(const mu_steward *self, mu_placed *placed, mu_time now) {
    bool due = false;
    for (size_t i = 0; i < placed->ledger.stake_count; i++) {
        mu_stake *stake = placed->ledger.stakes[i];
        due |= has_run_out(self, stake->shunned_until, now) ||
               (stake->attendance != MU_SERVING && has_run_out(self, stake->excused_until, now));
        if (stake->attendance == MU_PRESUMED && stake->excused_until <= now) {
            mu_ledger_lose(&placed->ledger, stake);
            due = true;
        }
    }
    return due;
}

static void fade_timings(const mu_routes *routes) {
    mu_pb_timing **timings = routes->timings.items;
    uint64_t calls = 0;
    for (size_t i = 0; i < routes->timings.count; i++)
        calls += timings[i]->calls;
    for (size_t i = 0; calls > TIMED_CALLS && i < routes->timings.count; i++) {
        uint64_t *sums[] = {&timings[i]->calls, &timings[i]->network_ns, &timings[i]->queue_ns,
                            &timings[i]->compute_ns, &timings[i]->alone_ns};
        for (size_t j = 0; j < MU_COUNT(sums); j++)
            *sums[j] /= 2;
    }
}

static void make_round(mu_timer *timer) {
    mu_steward *self = MU_OWNER(timer, mu_steward, round);
    mu_time now = mu_now();
    bool due = false;
    MU_LIST_EACH (at, &self->experts->roster->entries)
        due |= follow_speed(MU_OWNER(at, mu_roster_entry, link));
    MU_LIST_EACH (at, &self->experts->registry->models) {
        due |= look_over(self, MU_OWNER(at, mu_placed, link), now);
        fade_timings(MU_OWNER(at, mu_placed, link)->routes);
    }
    if (due)
        plan_soon(self);
    mu_timer_set(self->experts->engine, timer, now + ROUND_INTERVAL);
}

static void count_traffic(mu_timer *timer) {
    mu_steward *self = MU_OWNER(timer, mu_steward, counting);
    MU_LIST_EACH (at, &self->experts->registry->models)
        if (mu_ledger_sum_traffic(&MU_OWNER(at, mu_placed, link)->ledger))
            plan_soon(self);
    mu_couriers_count_traffic(self->couriers);
    mu_couriers_audit(self->couriers);
    mu_timer_set(self->experts->engine, timer, mu_now() + TRAFFIC_INTERVAL);
}

static const mu_pb_held_model *held_by(const mu_roster_entry *worker, const mu_placed *placed) {
    for (size_t i = 0; i < worker->hello->n_models; i++)
        if (mu_text_equal(worker->hello->models[i]->name, mu_placed_name(placed)))
            return worker->hello->models[i];
    return NULL;
}

static void welcome(mu_placed *placed, const mu_roster_entry *worker) {
    mu_stake *stake = NULL;
    if (mu_failed(mu_ledger_provide(&placed->ledger, worker->id, &stake)))
        return;
    MU_SET_TEXT(stake->address.text, worker->hello->address);
    mu_ledger_welcome(&placed->ledger, stake, held_by(worker, placed));
}

static void part_with(const mu_steward *self, mu_placed *placed, const mu_roster_entry *worker,
                      mu_effect effect) {
    mu_stake *stake = mu_ledger_find(&placed->ledger, worker->id);
    if (!stake)
        return;
    if (effect == MU_EFFECT_REMOVED) {
        mu_ledger_remove(&placed->ledger, stake);
        placed->unsaved = true;
        return;
    }
    mu_ledger_lose(&placed->ledger, stake);
    /* One that has died has been waited for already. */
    bool at_once = placed->loading || worker->presence.contact == MU_CONTACT_LOST;
    stake->excused_until =
        at_once ? 0 : mu_now() + (placed->ledger.replicas > 1 ? self->patience : SHORT_PATIENCE);
}

static void on_worker(mu_roster_observer *observer, const mu_roster_entry *worker,
                      mu_effect effect) {
    mu_steward *self = MU_OWNER(observer, mu_steward, observer);
    plan_soon(self);
    if (effect == MU_EFFECT_CHANGED)
        return;
    MU_LIST_EACH (at, &self->experts->registry->models) {
        mu_placed *placed = MU_OWNER(at, mu_placed, link);
        if (effect == MU_EFFECT_ARRIVED)
            welcome(placed, worker);
        else
            part_with(self, placed, worker, effect);
        mu_placed_touch(placed);
    }
    mu_status trouble = mu_couriers_follow(self->couriers, worker, effect);
    if (effect != MU_EFFECT_ARRIVED)
        trouble =
            MU_ERROR(MU_UNAVAILABLE, "worker %s (%s) is gone", worker->id, worker->hello->address);
    /* One that leaves in good order still answers what it has in hand. */
    bool leaving = effect == MU_EFFECT_GONE && worker->presence.contact == MU_CONTACT_LEFT;
    if (mu_failed(trouble) && !leaving)
        mu_router_forget(self->experts->router, worker->id, trouble);
}

static mu_reliance reliance_on(const mu_experts *experts, const mu_roster_entry *worker) {
    mu_reliance most = MU_RELIANCE_NONE;
    MU_LIST_EACH (at, &experts->registry->models) {
        mu_reliance reliance =
            mu_reliance_on(&MU_OWNER(at, mu_placed, link)->ledger, experts->roster, worker->id);
        most = MU_MAX(most, reliance);
    }
    return most;
}

/* A worker whose experts all have other copies stops with nothing moved, as it may well be back. */
static mu_duties assess(void *context, mu_roster_entry *worker) {
    mu_steward *self = context;
    mu_presence *presence = &worker->presence;
    mu_duties duties = {0};
    MU_LIST_EACH (at, &self->experts->registry->models) {
        const mu_stake *stake = mu_ledger_find(&MU_OWNER(at, mu_placed, link)->ledger, worker->id);
        /* One that has just arrived has no share until the next plan. */
        duties.loading |= mu_timer_is_set(&self->planning) || (stake && stake->sums.awaited > 0);
    }
    if (!presence->stopping)
        return duties;
    if (!presence->handing_over && reliance_on(self->experts, worker) != MU_RELIANCE_NONE) {
        presence->handing_over = true;
        mu_timer_cancel(&self->planning);
        plan_all(&self->planning);
    }
    duties.needed = reliance_on(self->experts, worker) == MU_RELIANCE_PASSING;
    return duties;
}

static void on_registry(void *context, bool come_or_gone) {
    mu_steward *self = context;
    if (come_or_gone)
        plan_soon(self);
    mu_couriers_wake(self->couriers);
    mu_drains_report(self->drains);
}

mu_status mu_steward_create(mu_server *server, const mu_experts *experts, mu_time patience,
                            mu_steward **out) {
    MU_SCOPED(mu_steward_drop) mu_steward *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (mu_steward){experts, patience, .round.fire = make_round,
                         .counting.fire = count_traffic, .planning.fire = plan_all};
    MU_TRY(mu_couriers_create(experts, plan_soon, self, &self->couriers));
    MU_TRY(mu_drains_serve(server, experts, &self->drains));
    self->observer.notify = on_worker;
    mu_list_append(&experts->roster->observers, &self->observer.link);
    experts->roster->assess = assess;
    experts->roster->assessor = self;
    experts->registry->changed = on_registry;
    experts->registry->changed_context = self;
    mu_timer_set(experts->engine, &self->round, mu_now() + ROUND_INTERVAL);
    mu_timer_set(experts->engine, &self->counting, mu_now() + TRAFFIC_INTERVAL);
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_steward_destroy(mu_steward *steward) {
    mu_list_remove(&steward->observer.link);
    steward->experts->registry->changed = NULL;
    mu_timer_cancel(&steward->round);
    mu_timer_cancel(&steward->counting);
    mu_timer_cancel(&steward->planning);
    mu_drains_drop(&steward->drains);
    mu_couriers_drop(&steward->couriers);
    free(steward);
}
