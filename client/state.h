/* What the coordinator and the commands that back it up both know of its state folder. */
#ifndef MU_CLIENT_STATE_H
#define MU_CLIENT_STATE_H

#include "base/path.h"

/* Where the package's services and the image's daemons keep theirs. */
#define MU_SERVICE_STATE "/var/lib/muster"

#define MU_STATE_DATABASE "muster.db"
#define MU_STATE_UPLOADS "uploads"

/* Is there for as long as a restore is under way. */
#define MU_STATE_RESTORING ".restoring"

MU_MUST_USE static inline mu_status mu_state_check_whole(const char *folder) {
    mu_path mark;
    MU_TRY(mu_path_format(&mark, "%s/" MU_STATE_RESTORING, folder));
    if (mu_path_exists(mark.text))
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "a restore into %s was cut short: run 'muster restore' again", folder);
    return MU_OK;
}

#endif
