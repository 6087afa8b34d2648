#include "coordinator/members/presence.h"

mu_pb_worker_state mu_presence_state(const mu_presence *presence) {
    if (presence->serving && (presence->draining || presence->stopping))
        return MU_PB_WORKER_STATE_DRAINING;
    if (presence->serving)
        return presence->paused ? MU_PB_WORKER_STATE_PAUSED : MU_PB_WORKER_STATE_ACTIVE;
    if (presence->contact == MU_CONTACT_LEFT)
        return MU_PB_WORKER_STATE_DISCONNECTED;
    return presence->contact == MU_CONTACT_LOST ? MU_PB_WORKER_STATE_DEAD
                                                : MU_PB_WORKER_STATE_PENDING;
}

bool mu_presence_in_session(const mu_presence *presence) {
    return presence->contact >= MU_CONTACT_UNREACHABLE;
}

static mu_effect stop_serving(mu_presence *presence, mu_contact contact) {
    bool was_serving = presence->serving;
    presence->contact = contact;
    presence->serving = presence->stopping = presence->handing_over = false;
    return was_serving ? MU_EFFECT_GONE : MU_EFFECT_NONE;
}

mu_effect mu_presence_hello(mu_presence *presence, bool moved) {
    presence->contact = MU_CONTACT_DIALLING;
    presence->stopping = presence->handing_over = false;
    return moved ? stop_serving(presence, MU_CONTACT_DIALLING) : MU_EFFECT_NONE;
}

mu_effect mu_presence_dialled(mu_presence *presence, bool reached, mu_time now) {
    if (presence->contact != MU_CONTACT_DIALLING)
        return MU_EFFECT_NONE;
    presence->last_heard = now;
    presence->contact = MU_CONTACT_REACHED;
    return reached ? MU_EFFECT_NONE : stop_serving(presence, MU_CONTACT_UNREACHABLE);
}

mu_effect mu_presence_heartbeat(mu_presence *presence, mu_time now) {
    if (mu_presence_in_session(presence))
        presence->last_heard = now;
    if (presence->contact != MU_CONTACT_REACHED)
        return MU_EFFECT_NONE;
    presence->contact = MU_CONTACT_BEATING;
    presence->serving = true;
    return MU_EFFECT_ARRIVED;
}

mu_effect mu_presence_leave(mu_presence *presence) {
    return stop_serving(presence, MU_CONTACT_LEFT);
}

mu_effect mu_presence_remove(mu_presence *presence) {
    stop_serving(presence, MU_CONTACT_LEFT);
    return MU_EFFECT_REMOVED;
}

void mu_presence_excuse(mu_presence *presence, mu_time span, mu_time now) {
    presence->last_heard = MU_MIN(presence->last_heard + span, now);
}

mu_effect mu_presence_tick(mu_presence *presence, mu_time now, mu_time timeout) {
    if (!mu_presence_in_session(presence) || now - presence->last_heard < timeout)
        return MU_EFFECT_NONE;
    return stop_serving(presence, MU_CONTACT_LOST);
}
