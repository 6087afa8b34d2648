/* Receiving a shipped folder. */
#ifndef MU_WORKER_TASKS_MEMBER_UNPACK_H
#define MU_WORKER_TASKS_MEMBER_UNPACK_H

#include "base/status.h"

/* Into the working folder, which is empty. Reads nothing past the folder's last frame. */
MU_MUST_USE mu_status mu_unpack_folder(int channel);

#endif
