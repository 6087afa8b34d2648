/* Starting the transfers that a program asks for. */
#ifndef MU_CLIENT_MESSAGING_SUBMIT_H
#define MU_CLIENT_MESSAGING_SUBMIT_H

#include "client/messaging/messenger.h"

/* Under the lock: starts those whose submission was delayed. */
void mu_submit_delayed(mu_messenger *messenger);

#endif
