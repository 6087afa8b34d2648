/* The one router: it sends each worker its portion of an Exec, all at once, and merges the answers.
 *
 * A portion whose worker fails is cut again for other holders of its experts. So is one that is
 * late, and then whichever way answers first counts, and the other is called off.
 *
 * All of it is for the thread that steps the engine. */
#ifndef MU_CLIENT_ROUTER_H
#define MU_CLIENT_ROUTER_H

#include "client/routes.h"
#include "rpc/channel.h"
#include "rpc/exec.h"

typedef struct mu_router mu_router;
typedef struct mu_routing mu_routing;

/* Borrows `reply`, whose status says how it went. The routing is gone by then. */
typedef void (*mu_routing_done)(void *context, const mu_exec_reply *reply);

/* `credentials` must outlive the router. */
MU_MUST_USE mu_status mu_router_create(mu_engine *engine, const mu_credentials *credentials,
                                       mu_router **out);

/* Has the router connect beside `model`, which must outlive it, and so through the same proxy. For
 * before its first Exec. */
void mu_router_follow(mu_router *router, const mu_channel *model);

/* Fails the routings that still wait. */
void mu_router_destroy(mu_router *router);
MU_DEFINE_DROP(mu_router, mu_router_destroy);

/* Checks `request`, which is not needed afterwards, and sends it on its way. `done` runs later, by
 * `deadline`, unless this fails. Experts that no worker can serve are UNAVAILABLE at once, unless
 * the coordinator is restarting. `out` may be NULL. */
MU_MUST_USE mu_status mu_router_exec(mu_router *router, mu_routes *routes,
                                     const mu_exec_request *request, mu_time deadline,
                                     mu_routing_done done, void *context, mu_routing **out);

/* Of its rows and its output. */
size_t mu_routing_bytes(const mu_routing *routing);
size_t mu_routing_output_bytes(const mu_routing *routing);

/* Calls off its work. `done` does not run. */
void mu_routing_abandon(mu_routing *routing);

/* Gives up on what waits for a worker that is known to be gone, rather than let it time out. */
void mu_router_forget(mu_router *router, const char *worker_id, mu_status reason);

#endif
