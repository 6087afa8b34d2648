/* A trainer's thread. It keeps the tether, and makes the calls that other threads wait for. */
#ifndef MU_CLIENT_TRAINING_LIAISON_H
#define MU_CLIENT_TRAINING_LIAISON_H

#include "client/training/tether.h"

typedef struct mu_liaison mu_liaison;

/* One call, which is made afresh from each new seat until it has an outcome. Lives inside its
 * owner. Zero it, then set the first two. */
typedef struct mu_exchange {
    const char *lack; /* for a timeout: "gave no work" */
    /* Starts `call`. It and the call's receiver run on the liaison's thread. */
    mu_status (*begin)(struct mu_exchange *exchange, const mu_tether *tether);
    mu_call *call;

    mu_liaison *liaison;
    mu_task arrival;
    mu_timer deadline;
    mu_list link;
    bool over;
    mu_status outcome;
} mu_exchange;

/* Borrows `connection`, and copies `wish`. Does not wait for a seat. */
MU_MUST_USE mu_status mu_liaison_create(const mu_connection *connection,
                                        const mu_pb_join_run_request *wish, mu_time timeout,
                                        mu_time patience, mu_liaison **out);

/* No exchange may be under way. */
void mu_liaison_destroy(mu_liaison *liaison);
MU_DEFINE_DROP(mu_liaison, mu_liaison_destroy);

/* Other threads may use its atomics alone. */
mu_tether *mu_liaison_tether(mu_liaison *liaison);

/* From any other thread. Waits for the outcome. */
MU_MUST_USE mu_status mu_liaison_perform(mu_liaison *liaison, mu_exchange *exchange);

/* A receiver calls one of these last, after which the exchange may be gone. They say, in turn, that
 * more is to come, that the call has ended, and that no more of it is wanted. */
void mu_exchange_continue(mu_exchange *exchange);
void mu_exchange_ended(mu_exchange *exchange, mu_status status);
void mu_exchange_finish(mu_exchange *exchange, mu_status outcome);

#endif
