/* A descriptor that says when an engine has work. gRPC's queue has none, so a thread waits there.
 */
#ifndef MU_CLIENT_MESSAGING_BEACON_H
#define MU_CLIENT_MESSAGING_BEACON_H

#include "rpc/engine.h"

typedef struct mu_beacon mu_beacon;

MU_MUST_USE mu_status mu_beacon_create(mu_engine *engine, mu_beacon **out);

/* No thread may be stepping the engine. */
void mu_beacon_destroy(mu_beacon *beacon);
MU_DEFINE_DROP(mu_beacon, mu_beacon_destroy);

int mu_beacon_descriptor(const mu_beacon *beacon);

/* Under the engine's guard. False if a step has work already. */
MU_MUST_USE bool mu_beacon_arm(mu_beacon *beacon);

/* Makes the descriptor readable, if it is armed. */
void mu_beacon_fire(mu_beacon *beacon);

/* Make it readable, and not, whether or not it is. */
void mu_beacon_flash(mu_beacon *beacon);
void mu_beacon_quiet(mu_beacon *beacon);

#endif
