/* Receiving a shipped folder. */
#ifndef MU_WORKER_TASKS_MEMBER_UNPACK_H
#define MU_WORKER_TASKS_MEMBER_UNPACK_H

#include "base/status.h"

/* Into the working folder, which is empty. Whatever the frames say, it writes nothing outside that,
 * and reads nothing past the folder's last frame. A failure leaves what has been made. */
MU_MUST_USE mu_status mu_unpack_folder(int channel);

#endif
