/* How a keeper's child becomes the member. */
#ifndef MU_WORKER_TASKS_MEMBER_BECOME_H
#define MU_WORKER_TASKS_MEMBER_BECOME_H

#include <pwd.h>
#include <sys/types.h>

#include "base/path.h"
#include "base/strings.h"
#include "messages.h"
#include "worker/tasks/lifeline.h"

/* Zeroed is empty. */
typedef struct mu_member_plan {
    const mu_pb_program *program;
    const struct passwd *user; /* NULL to stay the worker's */
    mu_strings variables;
    mu_path scratch; /* for a shipped folder, or "" */
} mu_member_plan;

/* Borrows `program`. `user` may be NULL. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_member_plan_make(const mu_pb_program *program, const char *user,
                                          mu_member_plan *out);

/* Removes the scratch folder, for which this process becomes the plan's user for good. */
void mu_member_plan_clear(mu_member_plan *plan);

/* In the child of `keeper`. If the program cannot be run, it tells the worker and exits. */
_Noreturn void mu_member_become(const mu_member_plan *plan, pid_t keeper);

/* Sends the worker a note. */
void mu_keeper_tell(mu_keeper_news news, int32_t number, const char *text);

#endif
