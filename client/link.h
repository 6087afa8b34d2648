/* A long-lived Exec stream to one peer, reopened whenever it is needed and broken. */
#ifndef MU_CLIENT_LINK_H
#define MU_CLIENT_LINK_H

#include "rpc/channel.h"
#include "rpc/exec.h"

typedef struct mu_link mu_link;

/* A request on a link. It lives inside its owner. Zero it, then set the first three fields. */
typedef struct mu_leg {
    mu_exec_request *request; /* gets an id and a timeout */
    mu_time deadline;         /* for the peer to know; the owner keeps the timer */
    /* Runs once, unless the leg is withdrawn. A link that breaks makes up a failed reply. */
    void (*done)(struct mu_leg *leg, const mu_exec_reply *reply);

    bool answered; /* by the peer itself, and not by a link that broke */
    mu_link *link; /* NULL unless it is waiting */
    mu_list entry;
} mu_leg;

/* An empty `worker_id` means the coordinator. It connects beside `model`, or directly if that is
 * NULL. `model` and `credentials` must outlive the link. */
MU_MUST_USE mu_status mu_link_create(mu_engine *engine, const mu_credentials *credentials,
                                     const mu_channel *model, const char *worker_id, mu_link **out);

/* No leg may be waiting. */
void mu_link_destroy(mu_link *link);

const char *mu_link_worker(const mu_link *link);

/* "worker w-1 at 10.0.0.2:7101" */
mu_identity_text mu_link_describe(const mu_link *link);

/* `address` is used when a connection is next made. A failure skips `done`. */
MU_MUST_USE mu_status mu_link_send(mu_link *link, const char *address, mu_leg *leg);

/* Calls off its work, unless it is not waiting. If it `timed_out` and was the only one, the
 * connection is dropped, which frees what was queued for a frozen peer. */
void mu_leg_withdraw(mu_leg *leg, bool timed_out);

/* When the last reply came, or 0. */
mu_time mu_link_heard(const mu_link *link);

/* Has the peer say something, if it can. */
void mu_link_probe(mu_link *link, const char *address);

/* Drops the connection, and fails every waiting leg. */
void mu_link_break(mu_link *link, mu_status failure);

#endif
