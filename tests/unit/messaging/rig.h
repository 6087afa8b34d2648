/* A coordinator in this process, and engines that talk to each other over loopback. */
#ifndef MU_TESTS_MESSAGING_RIG_H
#define MU_TESTS_MESSAGING_RIG_H

#include "support/testing.h"

#include <stdatomic.h>

#include <muster/coordinator.h>
#include <muster/message.h>

#include "base/memory.h"

enum {
    PATIENCE = 30,
    LARGE = 3 * 1024 * 1024 + 5
};

/* The fixture of a whole program. */
int open_site(void **state);
int close_site(void **state);
mu_cluster *admin(void);

/* Stops the coordinator, and starts it again at the same address. */
void stop_coordinator(void);
void restart_coordinator(void);

/* Has the test run over shared memory; and so, and again over TLS. */
#define one_way(test) cmocka_unit_test_setup(test, use_shared_memory)
#define both_ways(test)                              \
    one_way(test), (struct CMUnitTest) {             \
#test "_over_tls", test, use_tls, NULL, NULL \
    }
int use_shared_memory(void **state);
int use_tls(void **state);

mu_engine *open_engine(mu_engine_options options);
mu_engine_info engine_info(mu_engine *engine);
mu_endpoint_info endpoint_info(mu_endpoint *endpoint);

/* `near` has dialled `far`, which alone has a progress thread. */
typedef struct duo {
    mu_engine *near, *far;
    mu_listener *listener;
    mu_endpoint *to_far, *to_near;
    _Atomic(mu_endpoint *) accepted;
} duo;

void duo_open(duo *self, mu_engine_options near, mu_engine_options far);
void duo_close(duo *self);

#define DUO(name)                        \
    MU_SCOPED(duo_close) duo name = {0}; \
    duo_open(&(name), (mu_engine_options){0}, (mu_engine_options){0})

/* Connects one more engine, or the same again, and gives both ends. */
void duo_dial(duo *self, mu_engine *engine, mu_endpoint **dialled, mu_endpoint **accepted);

/* Has `engine` make passes until the condition holds. */
#define AWAIT(engine, condition)                  \
    for (int waits = 0; !(condition); waits++) {  \
        assert_true(waits < PATIENCE * 1000);     \
        mu_engine_wait_progress((engine), 0.002); \
    }                                             \
    (void)0

mu_transfer *start_send(mu_endpoint *to, uint64_t tag, const void *data, size_t size);
mu_transfer *start_recv(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                        void *buffer, size_t capacity);
mu_transfer *start_flush(mu_endpoint *endpoint);

/* Waits for it, and releases it. `info` may be NULL. */
mu_status finish(mu_transfer *transfer, mu_message_info *info);

/* Returns once the peer holds it. */
void deliver(mu_endpoint *to, uint64_t tag, const void *data, size_t size);

/* `size` bytes that depend on `seed`. Free them. */
uint8_t *noise(size_t size, uint64_t seed);

/* Counts the runs of a completion or close callback. */
typedef struct tally {
    atomic_int runs;
    mu_status status;
    mu_message_info info;
    pthread_t thread;
} tally;

void count_done(void *context, mu_status status, const mu_message_info *info);
void count_closed(void *context, mu_status status);

#define COUNTED(counter) \
    (&(mu_transfer_options){sizeof(mu_transfer_options), count_done, (counter)})

#endif
