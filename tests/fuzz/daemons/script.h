/* An input as calls. It is a message whose fields are requests, each numbered for its method, and
 * the directions below. A method that takes a stream has one open for each caller. */
#ifndef MU_FUZZ_SCRIPT_H
#define MU_FUZZ_SCRIPT_H

#include "support/fuzz.h"

enum {
    AS = 1,  /* the caller from now on, or else the next whom a method admits */
    HURRY,   /* the next request is not waited for */
    FINISH,  /* ends the sending on a call, counted back from the latest, and waits for its end */
    ABANDON, /* likewise cancels one */
};

/* Gives the mutator the type of a script. */
void declare_script(void);

/* Returns the first failure of a call. A request is waited for until it is answered, or unless the
 * script is `sure` of an answer, until the daemons have nothing left to do. */
MU_MUST_USE mu_status run_script(mu_reader script, bool sure);

#endif
