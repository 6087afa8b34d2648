/* The promises that hold for every job: nothing hangs, and a failure says what it is. */
#ifndef SIM_PROMISES_H
#define SIM_PROMISES_H

#include "world/kernel.h"

typedef struct sim_limit {
    sim_alarm alarm;
    const sim_process *process;
    mu_time span;
    const char *what;
} sim_limit;

void sim_limit_begin(sim_limit *limit, mu_time span, const char *what);
void sim_limit_end(sim_limit *limit);

/* The enclosing block must end within `span` of now, or of the end of a freeze. */
#define SIM_WITHIN(span, what)                \
    MU_SCOPED(sim_limit_end) sim_limit limit; \
    sim_limit_begin(&limit, span, what)

/* Beyond a deadline: for a slow disk, and for telling a peer. */
#define SIM_MARGIN (3 * MU_SECOND)

/* What a cluster may take to mend, once faults have ceased. */
#define SIM_RECOVERY (150 * MU_SECOND)

/* For the director. */
void sim_await(bool (*condition)(void), const char *what);

#define SIM_CODE(code) (1U << (code))
#define SIM_UNREACHED (SIM_CODE(MU_UNAVAILABLE) | SIM_CODE(MU_DEADLINE_EXCEEDED))

/* Whether it is a success. A failure must have a message, and one of the `allowed` codes. */
bool sim_succeeded(mu_status status, unsigned allowed, const char *what);

/* The same of a call that must also return within `span`. */
#define SIM_CALL(call, span, allowed)        \
    __extension__({                          \
        SIM_WITHIN(span, #call);             \
        sim_succeeded(call, allowed, #call); \
    })

#endif
