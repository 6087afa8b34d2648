/* Finding an endpoint's peer, and opening the conversation. */
#ifndef MU_CLIENT_MESSAGING_DIALLER_H
#define MU_CLIENT_MESSAGING_DIALLER_H

#include "base/memory.h"

typedef struct mu_dialler mu_dialler;

void mu_dialler_destroy(mu_dialler *dialler);
MU_DEFINE_DROP(mu_dialler, mu_dialler_destroy);

/* Whether it has said hello, and so may have been welcomed. */
bool mu_dialler_is_committed(const mu_dialler *dialler);

#endif
