/* Processes, threads and time, all on one real thread and all decided by one seed.
 *
 * Each seed is played in a fork that lasts a few milliseconds, so the simulator frees little, and
 * a process that is killed simply never runs again. */
#ifndef SIM_WORLD_KERNEL_H
#define SIM_WORLD_KERNEL_H

#include "base/clock.h"
#include "base/list.h"

/* Defines what the product gets in place of `name`. CMakeLists.txt looks for this spelling. */
#define STAND_IN(type, name, ...)   \
    __typeof__(name) __wrap_##name; \
    __typeof__(name) __real_##name; \
    type __wrap_##name(__VA_ARGS__)
#define REAL(name) __real_##name

typedef struct sim_process {
    const char *name;
    unsigned host;
    bool dead;
    mu_time frozen_until;
} sim_process;

typedef struct sim_thread sim_thread;

/* Runs threads and alarms until `director` returns. Returns a digest of all that happened. */
uint64_t sim_run(uint64_t seed, bool verbose, void *(*director)(void *context), void *context);

sim_thread *sim_thread_start(sim_process *process, void *(*run)(void *context), void *context);
void sim_thread_join(sim_thread *thread);
sim_thread *sim_current_thread(void);

/* NULL in an alarm. */
sim_process *sim_current_process(void);

mu_time sim_now(void);

/* Lets others run until one calls sim_wake with `what`. False if the deadline came first. */
bool sim_wait(const void *what, mu_time deadline);
void sim_wake(const void *what);
void sim_sleep(mu_time span);

/* Lives inside its owner, and leaves by its link. It may not wait. */
typedef struct sim_alarm {
    void (*ring)(struct sim_alarm *alarm);
    mu_time when;
    mu_list link;
} sim_alarm;

void sim_alarm_set(sim_alarm *alarm, mu_time when);

uint64_t sim_random(void);

/* Below `bound`. */
static inline uint32_t sim_pick(size_t bound) {
    return (uint32_t)((sim_random() >> 32) * bound >> 32);
}

/* Never, if `odds` is 0. */
static inline bool sim_one_in(uint32_t odds) {
    return odds > 0 && sim_pick(odds) == 0;
}

static inline mu_time sim_span(mu_time least, mu_time most) {
    return least + (mu_time)(sim_random() % (uint64_t)(most - least + 1));
}

/* Zeroed memory. */
#define SIM_NEW(type) ((type *)sim_allocate(sizeof(type)))
void *sim_allocate(size_t size) __attribute__((returns_nonnull));

bool sim_is_verbose(void);
void sim_trace(const char *format, ...) MU_PRINTF(1, 2);

/* Ends the seed. */
_Noreturn void sim_fail(const char *format, ...) MU_PRINTF(1, 2);

#define SIM_CHECK(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))

#define SIM_MUST(expression)                                                    \
    do {                                                                        \
        mu_status outcome = (expression);                                       \
        SIM_CHECK(!mu_failed(outcome), "%s: %s", #expression, outcome.message); \
    } while (0)

#endif
