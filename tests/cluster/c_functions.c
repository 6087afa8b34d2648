/* A library for groups to run. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <muster/function.h>

mu_function reverse, count, pid, refuse, stall_or_refuse, crash;

static mu_status give_number(mu_invocation *call, int number) {
    char *text = NULL;
    int size = asprintf(&text, "%d", number);
    if (size < 0)
        return (mu_status){MU_RESOURCE_EXHAUSTED, "no memory"};
    call->result = text;
    call->result_size = (size_t)size;
    return (mu_status){MU_SUCCESS, ""};
}

mu_status reverse(mu_invocation *call) {
    const char *bytes = call->argument;
    char *result = call->result = malloc(call->argument_size + 1);
    if (!result)
        return (mu_status){MU_RESOURCE_EXHAUSTED, "no memory"};
    call->result_size = call->argument_size;
    for (size_t i = 0; i < call->result_size; i++)
        result[i] = bytes[call->result_size - 1 - i];
    return (mu_status){MU_SUCCESS, ""};
}

mu_status count(mu_invocation *call) {
    static int calls;
    return give_number(call, ++calls);
}

mu_status pid(mu_invocation *call) {
    return give_number(call, getpid());
}

mu_status refuse(mu_invocation *call) {
    (void)call;
    return (mu_status){MU_NOT_FOUND, "not today"};
}

/* The argument is the pid of the one that refuses. */
mu_status stall_or_refuse(mu_invocation *call) {
    while (*(const pid_t *)call->argument != getpid())
        pause();
    return refuse(call);
}

mu_status crash(mu_invocation *call) {
    raise(SIGKILL);
    return refuse(call);
}
