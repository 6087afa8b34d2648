/* The rules of one worker's state: events and the time go in. No I/O, no clock.
 *
 *   disconnected, dead --Hello--> pending --dialled back, then a heartbeat--> active or paused
 *   any of those three --silence--> dead          any --leaving--> disconnected */
#ifndef MU_COORDINATOR_MEMBERS_PRESENCE_H
#define MU_COORDINATOR_MEMBERS_PRESENCE_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/memory.h"
#include "messages.h"

typedef enum mu_contact {
    MU_CONTACT_LEFT,
    MU_CONTACT_LOST,
    MU_CONTACT_DIALLING,
    MU_CONTACT_UNREACHABLE,
    MU_CONTACT_REACHED,
    MU_CONTACT_BEATING,
} mu_contact;

/* Zeroed is disconnected. `paused` and `draining` are the operator's to set, and outlast any
 * session. */
typedef struct mu_presence {
    mu_contact contact;
    bool serving;
    bool paused, draining;
    bool stopping;     /* by its own word, in this session */
    bool handing_over; /* and it was found to have some expert's only copy */
    mu_time last_heard;
} mu_presence;

/* What an event means for the experts that the worker holds. */
typedef enum mu_effect {
    MU_EFFECT_NONE,
    MU_EFFECT_ARRIVED, /* a session has begun, and its Hello says what the worker holds */
    MU_EFFECT_GONE,
    MU_EFFECT_REMOVED, /* for good, in whatever state it was */
    MU_EFFECT_CHANGED, /* what the operator sets */
} mu_effect;

mu_pb_worker_state mu_presence_state(const mu_presence *presence);

/* Whether heartbeats are expected. */
bool mu_presence_in_session(const mu_presence *presence);

/* A worker that says Hello again from where it was goes on serving meanwhile. */
mu_effect mu_presence_hello(mu_presence *presence, bool moved);
mu_effect mu_presence_dialled(mu_presence *presence, bool reached, mu_time now);

/* Ignored outside a session. */
mu_effect mu_presence_heartbeat(mu_presence *presence, mu_time now);
mu_effect mu_presence_leave(mu_presence *presence);
mu_effect mu_presence_remove(mu_presence *presence);
mu_effect mu_presence_tick(mu_presence *presence, mu_time now, mu_time timeout);

/* The coordinator was not listening for `span`, so that much silence is not the worker's. */
void mu_presence_excuse(mu_presence *presence, mu_time span, mu_time now);

#endif
