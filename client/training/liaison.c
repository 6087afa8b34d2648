#include "client/training/liaison.h"

#include "base/lock.h"
#include "rpc/driver.h"

struct mu_liaison {
    mu_driver driver;
    mu_tether tether;
    mu_time timeout;
    mu_list exchanges;

    pthread_mutex_t lock; /* guards each exchange's `over` */
    pthread_cond_t finished;
};

void mu_exchange_finish(mu_exchange *exchange, mu_status outcome) {
    mu_liaison *self = exchange->liaison;
    if (exchange->call)
        mu_call_abandon(MU_TAKE(exchange->call));
    mu_timer_cancel(&exchange->deadline);
    mu_list_remove(&exchange->link);
    exchange->outcome = outcome;
    MU_LOCKED(&self->lock);
    exchange->over = true;
    pthread_cond_broadcast(&self->finished);
}

void mu_exchange_continue(mu_exchange *exchange) {
    mu_tether_note_reply(&exchange->liaison->tether);
}

void mu_exchange_ended(mu_exchange *exchange, mu_status status) {
    exchange->call = NULL;
    if (status.code == MU_UNAVAILABLE)
        mu_tether_doubt(&exchange->liaison->tether, status);
    else
        mu_exchange_finish(exchange, status);
}

static void advance(mu_exchange *exchange) {
    const mu_tether *tether = &exchange->liaison->tether;
    if (!tether->channel)
        exchange->call = NULL;
    mu_status status = tether->failure;
    if (mu_tether_is_seated(tether) && !exchange->call)
        status = exchange->begin(exchange, tether);
    if (mu_failed(status))
        mu_exchange_finish(exchange, status);
}

static void on_changed(mu_tether *tether) {
    mu_liaison *self = MU_OWNER(tether, mu_liaison, tether);
    MU_LIST_EACH (at, &self->exchanges)
        advance(MU_OWNER(at, mu_exchange, link));
}

static mu_status explain_timeout(const mu_liaison *self, const char *lack) {
    const mu_tether *tether = &self->tether;
    mu_status late =
        MU_ERROR(MU_DEADLINE_EXCEEDED, "the run %s within %g s", lack, mu_seconds(self->timeout));
    if (mu_failed(tether->trouble))
        return MU_ERROR(late.code, "%s: %s", late.message, tether->trouble.message);
    if (tether->paused)
        return MU_ERROR(late.code, "%s: this trainer has paused itself", late.message);
    if (*tether->awaited)
        return MU_ERROR(late.code, "%s: it awaits %s", late.message, tether->awaited);
    return late;
}

static void on_deadline(mu_timer *timer) {
    mu_exchange *exchange = MU_OWNER(timer, mu_exchange, deadline);
    const mu_liaison *self = exchange->liaison;
    mu_time now = mu_now();
    mu_time renewed = (self->tether.run_paused ? now : self->tether.run_paused_at) + self->timeout;
    if (self->tether.run_paused_at && renewed > now)
        mu_timer_set(self->driver.engine, timer, renewed);
    else
        mu_exchange_finish(exchange, explain_timeout(self, exchange->lack));
}

static void on_arrival(mu_task *task) {
    mu_exchange *exchange = MU_OWNER(task, mu_exchange, arrival);
    mu_liaison *self = exchange->liaison;
    mu_list_append(&self->exchanges, &exchange->link);
    mu_timer_set(self->driver.engine, &exchange->deadline, mu_now() + self->timeout);
    advance(exchange);
}

mu_status mu_liaison_perform(mu_liaison *liaison, mu_exchange *exchange) {
    exchange->liaison = liaison;
    exchange->arrival.run = on_arrival;
    exchange->deadline.fire = on_deadline;
    mu_engine_post(liaison->driver.engine, &exchange->arrival);
    MU_LOCKED(&liaison->lock);
    while (!exchange->over)
        pthread_cond_wait(&liaison->finished, &liaison->lock);
    return exchange->outcome;
}

mu_status mu_liaison_create(const mu_connection *connection, const mu_pb_join_run_request *wish,
                            mu_time timeout, mu_time patience, mu_liaison **out) {
    MU_SCOPED(mu_liaison_drop) mu_liaison *self = NULL;
    MU_TRY(MU_NEW(self));
    self->timeout = timeout;
    mu_list_init(&self->exchanges);
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->finished, NULL);
    MU_TRY(mu_engine_create(&self->driver.engine));
    self->tether = (mu_tether){.engine = self->driver.engine,
                               .connection = connection,
                               .patience = patience,
                               .changed = on_changed};
    MU_TRY(MU_PB_CLONE(self->tether.wish, wish));
    mu_tether_start(&self->tether);
    MU_TRY(mu_driver_start(&self->driver, "mu-trainer"));
    *out = MU_TAKE(self);
    return MU_OK;
}

void mu_liaison_destroy(mu_liaison *liaison) {
    mu_driver_stop(&liaison->driver);
    mu_tether_close(&liaison->tether);
    mu_engine_drop(&liaison->driver.engine);
    pthread_cond_destroy(&liaison->finished);
    pthread_mutex_destroy(&liaison->lock);
    free(liaison);
}

mu_tether *mu_liaison_tether(mu_liaison *liaison) {
    return &liaison->tether;
}
