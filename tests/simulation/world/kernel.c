#include "world/kernel.h"

#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/testing.h"

/* Whether or not a sanitizer is linked. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

#define STACK_BYTES MU_MIB
#define GUARD_BYTES (64 * MU_KIB)

/* What a thread's turn takes, at most. */
#define TURN (20 * MU_MICROSECOND)

enum {
    MAX_THREADS = 512,
    MAX_TURNS = 3000000 /* a usual seed takes a hundredth of this */
};

struct sim_thread {
    ucontext_t context;
    const void *stack;
    size_t stack_bytes;
    sim_process *process;
    void *(*run)(void *context);
    void *argument;
    const void *awaited; /* NULL once it is woken */
    mu_time ready_at;
    bool ended;
};

static struct {
    uint64_t dice, digest;
    bool verbose;
    mu_time now;
    sim_thread scheduler, *current;
    sim_thread *threads[MAX_THREADS];
    size_t count;
    mu_list alarms; /* soonest first */
} kernel = {.alarms = {&kernel.alarms, &kernel.alarms}};

static void end_switch(void *saved) {
    bool first = !kernel.scheduler.stack;
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(saved, first ? &kernel.scheduler.stack : NULL,
                                        first ? &kernel.scheduler.stack_bytes : NULL);
}

static void switch_threads(sim_thread *from, const sim_thread *to) {
    void *saved = NULL;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&saved, to->stack, to->stack_bytes);
    swapcontext(&from->context, &to->context);
    end_switch(saved);
}

static void enter_thread(void) {
    end_switch(NULL);
    sim_thread *self = kernel.current;
    self->run(self->argument);
    self->ended = true;
    sim_wake(self);
    switch_threads(self, &kernel.scheduler);
}

sim_thread *sim_thread_start(sim_process *process, void *(*run)(void *context), void *context) {
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    SIM_CHECK(kernel.count < MAX_THREADS && stack != MAP_FAILED &&
                  mprotect(stack, GUARD_BYTES, PROT_NONE) == 0,
              "there is no room for thread %zu", kernel.count);
    sim_thread *thread = kernel.threads[kernel.count++] = SIM_NEW(sim_thread);
    *thread = (sim_thread){.stack = stack,
                           .stack_bytes = STACK_BYTES,
                           .process = process,
                           .run = run,
                           .argument = context};
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&thread->context, enter_thread, 0);
    /* Or AddressSanitizer would forget the stack's red zones at each switch. */
    thread->context.uc_stack = (stack_t){0};
    return thread;
}

void sim_thread_join(sim_thread *thread) {
    while (!thread->ended)
        sim_wait(thread, MU_NEVER);
}

sim_thread *sim_current_thread(void) {
    return kernel.current;
}

sim_process *sim_current_process(void) {
    return kernel.current ? kernel.current->process : NULL;
}

mu_time sim_now(void) {
    return kernel.now;
}

bool sim_wait(const void *what, mu_time deadline) {
    sim_thread *self = kernel.current;
    self->awaited = what;
    self->ready_at = deadline;
    switch_threads(self, &kernel.scheduler);
    return !MU_TAKE(self->awaited);
}

void sim_wake(const void *what) {
    for (size_t i = 0; i < kernel.count; i++) {
        if (kernel.threads[i]->awaited == what) {
            kernel.threads[i]->awaited = NULL;
            kernel.threads[i]->ready_at = 0;
        }
    }
}

void sim_sleep(mu_time span) {
    sim_wait(&kernel, kernel.now + span);
}

static sim_alarm *alarm_at(const mu_list *link) {
    return MU_OWNER(link, sim_alarm, link);
}

void sim_alarm_set(sim_alarm *alarm, mu_time when) {
    mu_list_remove(&alarm->link);
    alarm->when = when;
    mu_list *before = &kernel.alarms;
    while (before->next != &kernel.alarms && alarm_at(before->next)->when <= when)
        before = before->next;
    mu_list_insert_after(before, &alarm->link);
}

static mu_time next_alarm(void) {
    return mu_list_is_empty(&kernel.alarms) ? MU_NEVER : alarm_at(kernel.alarms.next)->when;
}

/* Any that is ready. If none is, lowers `*soonest` to when one will be. */
static sim_thread *choose_thread(mu_time *soonest) {
    sim_thread *chosen = NULL;
    size_t kept = 0;
    for (size_t i = 0, ready = 0; i < kernel.count; i++) {
        sim_thread *thread = kernel.threads[i];
        if (thread->ended || thread->process->dead)
            continue;
        kernel.threads[kept++] = thread;
        mu_time ready_at = MU_MAX(thread->ready_at, thread->process->frozen_until);
        *soonest = MU_MIN(*soonest, ready_at);
        if (ready_at <= kernel.now && sim_pick(++ready) == 0)
            chosen = thread;
    }
    kernel.count = kept;
    return chosen;
}

static void take_turn(void) {
    while (next_alarm() <= kernel.now) {
        sim_alarm *alarm = alarm_at(mu_list_pop(&kernel.alarms));
        alarm->ring(alarm);
    }
    mu_time soonest = next_alarm();
    if ((kernel.current = choose_thread(&soonest))) {
        switch_threads(&kernel.scheduler, kernel.current);
        kernel.current = NULL;
        kernel.now += sim_span(1, TURN);
    } else {
        SIM_CHECK(soonest != MU_NEVER, "every thread waits for another");
        kernel.now = soonest;
    }
    kernel.digest = kernel.digest * 31 + (uint64_t)kernel.now;
}

uint64_t sim_run(uint64_t seed, bool verbose, void *(*director)(void *context), void *context) {
    static sim_process directing = {.name = "director"};
    kernel.dice = seed;
    kernel.verbose = verbose;
    const sim_thread *first = sim_thread_start(&directing, director, context);
    for (size_t turns = 0; !first->ended; turns++) {
        SIM_CHECK(turns < MAX_TURNS, "something spins");
        take_turn();
    }
    return kernel.digest;
}

uint64_t sim_random(void) {
    return test_random(&kernel.dice);
}

void *sim_allocate(size_t size) {
    void *memory = calloc(1, size);
    SIM_CHECK(memory, "out of memory");
    return memory;
}

MU_PRINTF(1, 0) static void print_line(const char *format, va_list values) {
    const sim_process *process = sim_current_process();
    fprintf(stderr, "%11.6f %-12s ", mu_seconds(kernel.now), process ? process->name : "");
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
}

bool sim_is_verbose(void) {
    return kernel.verbose;
}

void sim_trace(const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (kernel.verbose)
        print_line(format, values);
    va_end(values);
}

void sim_fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line(format, values);
    va_end(values);
    _exit(EXIT_FAILURE);
}
