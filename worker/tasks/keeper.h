/* A worker's hold on one keeper, and so on a member with all of its descendants. */
#ifndef MU_WORKER_TASKS_KEEPER_H
#define MU_WORKER_TASKS_KEEPER_H

#include <sys/types.h>

#include "base/status.h"
#include "messages.h"
#include "worker/tasks/lifeline.h"

/* The worker's ends, none of which blocks. The caller closes those that are not -1. */
typedef struct mu_keeper_ends {
    int output, errors, channel, lifeline;
} mu_keeper_ends;

typedef struct mu_keeper {
    pid_t pid, member; /* the second is 0 until it has started */
    bool has_ended;
    int how; /* then, as from waitpid */
    mu_keeper_note failure, remark, warning;
} mu_keeper;

/* `path` is the keeper's program, and `user` may be NULL. `ends` are set after a failure too. */
MU_MUST_USE mu_status mu_keeper_start(const char *path, const char *user,
                                      const mu_pb_program *program, mu_keeper *out,
                                      mu_keeper_ends *ends);

/* Takes in what has come over the lifeline. Returns false once the keeper has gone, and then has
 * reaped it. */
bool mu_keeper_listen(mu_keeper *keeper, int lifeline);

/* After that. Returns the member's exit status as a MemberEnd has it, and says how it ended. */
int32_t mu_keeper_verdict(const mu_keeper *keeper, char *text, size_t size);

#endif
