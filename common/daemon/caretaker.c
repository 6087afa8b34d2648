#include "daemon/caretaker.h"

#include "base/text.h"
#include "rpc/runner.h"

#define INTERVAL MU_SECOND

struct mu_caretaker {
    mu_engine *engine;
    mu_status (*tend)(void *context);
    void *context;
    mu_log log;
    mu_runner *runner;
    mu_timer timer;
    mu_chore chore;
    mu_status trouble; /* the last that was logged */
    bool ending;
};

static void begin_round(mu_timer *timer) {
    mu_caretaker *self = MU_OWNER(timer, mu_caretaker, timer);
    mu_runner_submit(self->runner, &self->chore);
}

static mu_status make_round(mu_chore *chore) {
    const mu_caretaker *self = MU_OWNER(chore, mu_caretaker, chore);
    return self->tend(self->context);
}

static void end_round(mu_chore *chore, mu_status outcome) {
    mu_caretaker *self = MU_OWNER(chore, mu_caretaker, chore);
    if (self->ending)
        return;
    if (mu_failed(outcome) && !mu_text_equal(outcome.message, self->trouble.message))
        mu_log_write(&self->log, MU_LOG_WARNING, "%s", outcome.message);
    self->trouble = outcome;
    mu_timer_set(self->engine, &self->timer, mu_now() + INTERVAL);
}

mu_status mu_caretaker_create(mu_engine *engine, mu_status (*tend)(void *context), void *context,
                              mu_log log, mu_caretaker **out) {
    MU_SCOPED(mu_caretaker_drop) mu_caretaker *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (mu_caretaker){engine,
                           tend,
                           context,
                           log,
                           .timer.fire = begin_round,
                           .chore = {.work = make_round, .done = end_round}};
    MU_TRY(mu_runner_create(engine, "muster-upkeep", &self->runner));
    end_round(&self->chore, MU_OK);
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_caretaker_destroy(mu_caretaker *caretaker) {
    caretaker->ending = true;
    mu_timer_cancel(&caretaker->timer);
    mu_runner_drop(&caretaker->runner);
    free(caretaker);
}
