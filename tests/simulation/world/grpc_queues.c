/* Completion queues, and gRPC's clock. */
#include "world/grpc.h"

/* gRPC rounds a wait up to this. */
#define TIMER_GRAIN MU_MILLISECOND

struct grpc_completion_queue {
    mu_list completions;
    bool shut_down;
};

typedef struct completion {
    mu_list link;
    grpc_event event;
} completion;

static void (*watcher)(const grpc_completion_queue *queue);

void sim_watch_queues(void (*look)(const grpc_completion_queue *queue)) {
    watcher = look;
}

mu_time sim_time_of(gpr_timespec time) {
    if (time.tv_sec == INT64_MAX)
        return MU_NEVER;
    return time.tv_sec < 0 ? 0 : time.tv_sec * MU_SECOND + time.tv_nsec;
}

gpr_timespec sim_timespec_of(mu_time time) {
    return gpr_time_from_nanos(time, GPR_CLOCK_MONOTONIC);
}

STAND_IN(gpr_timespec, gpr_now, gpr_clock_type clock) {
    return gpr_time_from_nanos(sim_now(), clock);
}

STAND_IN(void, grpc_init, void) {
}

STAND_IN(void, grpc_shutdown, void) {
}

STAND_IN(grpc_completion_queue *, grpc_completion_queue_create_for_next, void *reserved) {
    grpc_completion_queue *queue = SIM_NEW(grpc_completion_queue);
    mu_list_init(&queue->completions);
    return queue;
}

STAND_IN(void, grpc_completion_queue_shutdown, grpc_completion_queue *queue) {
    queue->shut_down = true;
}

STAND_IN(void, grpc_completion_queue_destroy, grpc_completion_queue *queue) {
}

void sim_queue_post(grpc_completion_queue *queue, void *tag, bool succeeded) {
    SIM_CHECK(!queue->shut_down, "an operation has outlived its engine");
    completion *added = SIM_NEW(completion);
    added->event = (grpc_event){GRPC_OP_COMPLETE, succeeded, tag};
    mu_list_append(&queue->completions, &added->link);
    sim_wake(queue);
}

STAND_IN(grpc_event, grpc_completion_queue_next, grpc_completion_queue *queue,
         gpr_timespec deadline, void *reserved) {
    mu_time until = sim_time_of(deadline);
    if (watcher)
        watcher(queue);
    if (mu_list_is_empty(&queue->completions) && !queue->shut_down)
        sim_wait(queue, until > sim_now() ? MU_MAX(until, sim_now() + TIMER_GRAIN) : 0);
    mu_list *link = mu_list_pop(&queue->completions);
    if (!link)
        return (grpc_event){.type = queue->shut_down ? GRPC_QUEUE_SHUTDOWN : GRPC_QUEUE_TIMEOUT};
    MU_SCOPED(mu_free_drop) completion *first = MU_OWNER(link, completion, link);
    return first->event;
}
