/* Which state folder `muster backup` and `muster restore` mean. */
#ifndef MU_CLI_BACKUP_PLACE_H
#define MU_CLI_BACKUP_PLACE_H

#include <stdio.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/path.h"

MU_DEFINE_DROP(FILE, fclose);

#define MU_STATE_OPTION(value)                                                                   \
    MU_TEXT_OPTION("state-dir", value, "DIR",                                                    \
                   "The coordinator's. Default: ~/.local/state/muster/coordinator; or if there " \
                   "is none, the installed service's.")

/* `given` may be NULL. The folder need not exist. */
MU_MUST_USE mu_status mu_state_locate(const char *given, mu_path *out);

#endif
