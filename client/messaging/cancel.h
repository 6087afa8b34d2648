/* Ending transfers before their time. */
#ifndef MU_CLIENT_MESSAGING_CANCEL_H
#define MU_CLIENT_MESSAGING_CANCEL_H

#include "client/messaging/transfer.h"

/* Under the lock: cancels, at once, each transfer in flight that `is_chosen`. */
void mu_cancel_chosen(mu_messenger *messenger, bool (*is_chosen)(mu_transfer *transfer));

#endif
