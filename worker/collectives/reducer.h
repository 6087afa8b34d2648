/* Reduces parts of spread jobs. It learns of each session from its ranks' tickets, hosts it as a
 * job of its own, and forgets it when they have gone. */
#ifndef MU_WORKER_COLLECTIVES_REDUCER_H
#define MU_WORKER_COLLECTIVES_REDUCER_H

#include "collectives/host.h"

/* Zeroed is closed. */
typedef struct mu_reducer {
    mu_host host;
    mu_gate *gate;
    atomic_uint_least64_t bytes_received; /* for any thread to read */
} mu_reducer;

/* The host must be open, and be the server's bulk engine. */
void mu_reducer_serve(mu_server *server, mu_gate *gate, mu_reducer *reducer);

/* Before the server closes: stops the host, and forgets every job. */
void mu_reducer_stop(mu_reducer *reducer);

#endif
