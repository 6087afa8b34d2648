/* A member that runs the functions of a shared library, as muster/function.h describes them. */
#ifndef MU_WORKER_TASKS_MEMBER_LIBRARY_H
#define MU_WORKER_TASKS_MEMBER_LIBRARY_H

#include "base/status.h"

/* `muster-member --library PATH` */
#define MU_LIBRARY_FLAG "--library"

/* Answers calls until it is asked to end. */
MU_MUST_USE mu_status mu_functions_serve(const char *path);

#endif
