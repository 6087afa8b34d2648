/* An engine's timers. Private to this folder.
 *
 * They are sorted in several lists, by how far ahead they were set. Those of one list mostly come
 * in order, so none has to pass thousands of later ones. */
#ifndef MU_RPC_AGENDA_H
#define MU_RPC_AGENDA_H

#include "rpc/engine.h"

enum {
    MU_HORIZONS = 8
};

typedef struct mu_agenda {
    mu_list timers[MU_HORIZONS]; /* each soonest first */
} mu_agenda;

void mu_agenda_init(mu_agenda *agenda);

/* Moves a timer that is set. */
void mu_agenda_add(mu_agenda *agenda, mu_timer *timer, mu_time when);

/* When the soonest is due, or MU_NEVER. */
mu_time mu_agenda_next(const mu_agenda *agenda);

/* Fires those that are due, and says whether any were. */
bool mu_agenda_fire(mu_agenda *agenda);

#endif
