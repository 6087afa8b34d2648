/* A network that leads nowhere, for fuzzers that open sockets. */
#ifndef MU_FUZZ_NETWORK_H
#define MU_FUZZ_NETWORK_H

/* Moves the process to a network namespace that has only a loopback of its own, or aborts. Before
 * any other thread starts. */
void leave_network(void);

#endif
