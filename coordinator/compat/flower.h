/* Flower's Join stream, on a port of one run's own. For the bulk thread, outside its callbacks. */
#ifndef MU_COORDINATOR_COMPAT_FLOWER_H
#define MU_COORDINATOR_COMPAT_FLOWER_H

#include <muster/training.h>

#include "rpc/server.h"

/* `options` has the address, the credentials and the log; the rest follows from the run. The run
 * ends every seat, and lets its intake drain, before it closes the server. */
MU_MUST_USE mu_status mu_flower_serve(mu_engine *engine, mu_run *run, mu_server_options options,
                                      mu_server **out);

#endif
