/* What a worker and a member's keeper agree on. The keeper is the program muster-member: it starts
 * the member, and outlives it to kill whatever that left. It is run as `muster-member [USER]`, with
 * no variables, and with these descriptors beside the member's standard three. */
#ifndef MU_WORKER_TASKS_LIFELINE_H
#define MU_WORKER_TASKS_LIFELINE_H

#include <stdint.h>

#define MU_KEEPER_PROGRAM "muster-member"

enum {
    MU_CHANNEL_FD = 3,
    /* A socket of packets. Each from the worker is one byte, a signal for the member's process
     * group. When the worker hangs up, or dies, the member is killed. */
    MU_LIFELINE_FD,
    MU_PROGRAM_FD, /* a file with a packed mu_pb_program */
    MU_KEEPER_FDS
};

typedef enum mu_keeper_news {
    MU_KEEPER_STARTED, /* `number` is the pid */
    MU_KEEPER_FAILED,  /* `text` says why the program does not run */
    MU_KEEPER_REMARK,  /* `text` may explain a failure, should one come */
    MU_KEEPER_WARNING, /* `text` is told however it ends */
    MU_KEEPER_ENDED,   /* `number` is as from waitpid */
} mu_keeper_news;

/* Each packet from the keeper. */
typedef struct mu_keeper_note {
    mu_keeper_news news;
    int32_t number;
    char text[320];
} mu_keeper_note;

#endif
