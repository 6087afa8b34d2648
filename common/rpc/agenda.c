#include "rpc/agenda.h"

enum {
    HORIZON_RATIO = 8
};

void mu_agenda_init(mu_agenda *agenda) {
    for (size_t i = 0; i < MU_HORIZONS; i++)
        mu_list_init(&agenda->timers[i]);
}

static size_t horizon_of(mu_time when) {
    mu_time now = mu_now();
    size_t horizon = 0;
    for (mu_time span = MU_MILLISECOND; horizon < MU_HORIZONS - 1 && when > now + span; horizon++)
        span *= HORIZON_RATIO;
    return horizon;
}

void mu_agenda_add(mu_agenda *agenda, mu_timer *timer, mu_time when) {
    mu_timer_cancel(timer);
    timer->when = when;
    mu_list *timers = &agenda->timers[horizon_of(when)];
    mu_list *before = timers->previous;
    while (before != timers && MU_OWNER(before, mu_timer, link)->when > when)
        before = before->previous;
    mu_list_insert_after(before, &timer->link);
}

void mu_timer_cancel(mu_timer *timer) {
    mu_list_remove(&timer->link);
}

/* NULL if none is set. */
static mu_timer *soonest_timer(const mu_agenda *agenda) {
    mu_timer *soonest = NULL;
    for (const mu_list *timers = agenda->timers; timers < agenda->timers + MU_HORIZONS; timers++) {
        if (mu_list_is_empty(timers))
            continue;
        mu_timer *first = MU_OWNER(timers->next, mu_timer, link);
        /* Of two that are due together, the one that was set from further off was set first. */
        if (!soonest || first->when <= soonest->when)
            soonest = first;
    }
    return soonest;
}

mu_time mu_agenda_next(const mu_agenda *agenda) {
    const mu_timer *soonest = soonest_timer(agenda);
    return soonest ? soonest->when : MU_NEVER;
}

bool mu_agenda_fire(mu_agenda *agenda) {
    bool fired = false;
    mu_time now = mu_now();
    for (mu_timer *timer; (timer = soonest_timer(agenda)) && timer->when <= now; fired = true) {
        mu_timer_cancel(timer);
        timer->fire(timer);
    }
    return fired;
}
