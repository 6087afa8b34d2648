/* How a worker runs the members of groups. All of it is borrowed. */
#ifndef MU_WORKER_TASKS_OPTIONS_H
#define MU_WORKER_TASKS_OPTIONS_H

#include "base/strings.h"

/* Zeroed runs none. */
typedef struct mu_run_options {
    bool allowed;
    mu_strings resources; /* NAME=COUNT */
    const char *user;
    const char *python;
    mu_strings passed; /* the names of further variables that members inherit */
} mu_run_options;

#endif
