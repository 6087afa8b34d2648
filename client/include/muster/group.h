/* libmuster: a command, or the functions of a shared library, run on a cluster's workers.
 *
 * A group is a list of processes, its members. Each has a slot on a worker that was started with
 * --allow-run. All of this needs an admin. Members end, with every process that they started, when
 * the group does, when this process does, and when their worker or the coordinator does.
 *
 * Every function is safe from any thread, but not from a group's callbacks. */
#ifndef MUSTER_GROUP_H
#define MUSTER_GROUP_H

#include <muster/client.h>

#ifdef __cplusplus
extern "C" {
#endif

/* "CPU", "GPU", "memory" in bytes, or a name that workers declare with --resource. */
typedef struct mu_resource {
    const char *name;
    double amount;
} mu_resource;

typedef enum mu_placement {
    MU_PLACEMENT_PACK,  /* on as few workers as there is room on */
    MU_PLACEMENT_SPREAD /* on as many, evenly */
} mu_placement;

/* Slots that are held for groups yet to be made. */
typedef struct mu_reservation mu_reservation;

typedef struct mu_reservation_options {
    size_t size;
    uint32_t num_workers;         /* 0 means 1 */
    const mu_resource *resources; /* of each; NULL means 1 CPU */
    size_t resource_count;
    mu_placement placement;
    double timeout_s; /* to wait for room; 0 means a minute */
} mu_reservation_options;

/* Gets all of the slots, or fails with RESOURCE_EXHAUSTED and says what is short. */
MU_MUST_USE mu_status mu_reservation_create(mu_cluster *cluster,
                                            const mu_reservation_options *options,
                                            mu_reservation **out);

/* Members that are in its slots keep them. Accepts NULL. */
void mu_reservation_release(mu_reservation *reservation);

typedef struct mu_group mu_group;

typedef struct mu_group_options {
    size_t size;
    /* One of these two. A command ends with NULL, and no shell sees it. A library is as
     * muster/function.h describes, and its path is as dlopen takes it on the workers. */
    const char *const *command;
    const char *library;

    uint32_t num_workers;                    /* 0 means 1 */
    const mu_resource *resources_per_worker; /* NULL means 1 CPU, or a reservation's slot */
    size_t resource_count;
    mu_placement placement;
    const mu_reservation *placement_group; /* or NULL, for the group to reserve its own */
    double timeout_s;                      /* to wait for room; 0 means a minute */

    const char *const *variables; /* NAME=VALUE, ending with NULL */
    /* If set, members run in a temporary copy of this folder, as it is now. Otherwise they run in
     * this process's working folder if their machine has it, or else in their home. */
    const char *ship;
    const char *const *excludes; /* patterns for what not to ship, ending with NULL */

    /* The members are the ranks of a collective job: they get RANK, WORLD_SIZE, MUSTER_JOB, a
     * token and the rest. They cannot then be added to, sorted, or removed singly. */
    bool job;
    uint32_t job_timeout_s; /* for a missing rank; 0 means five minutes */

    /* These run on the group's thread. `output` gets what a member writes, with `fd` 1 or 2, and
     * holds the members up for as long as it takes. If NULL, each line is printed after its rank.
     * `waiting` is told what is short while there is no room. */
    void (*output)(void *context, uint32_t rank, int fd, const char *bytes, size_t size);
    void (*waiting)(void *context, const char *shortfall);
    void *context;
} mu_group_options;

/* Makes a group, and starts it. It copies what it needs of `options`. */
MU_MUST_USE mu_status mu_group_create(mu_cluster *cluster, const mu_group_options *options,
                                      mu_group **out);

/* Before its cluster is closed. Shuts it down with a patience of 5 s. Accepts NULL. */
void mu_group_destroy(mu_group *group);

/* After a shutdown: starts `num_workers` new members, all or none. */
MU_MUST_USE mu_status mu_group_start(mu_group *group);

/* Asks every member to end: a command by SIGTERM, and a library once its calls are done. Kills
 * those that are left after `patience_s`, or at once if that is 0 or less. */
void mu_group_shutdown(mu_group *group, double patience_s);

/* Newcomers go last. All of them start, or none. */
MU_MUST_USE mu_status mu_group_add_workers(mu_group *group, uint32_t count);

/* Ends these members as a shutdown would. The others keep their order. */
MU_MUST_USE mu_status mu_group_remove_workers(mu_group *group, const size_t *indexes, size_t count,
                                              double patience_s);

/* Stably: by node, in the order first seen but with `first_node_id` ahead unless that is NULL, and
 * then by lowest GPU id. */
MU_MUST_USE mu_status mu_group_sort_workers_by_node_id_and_gpu_id(mu_group *group,
                                                                  const char *first_node_id);

/* A member that has died counts until it is removed. 0 after a shutdown. */
size_t mu_group_len(mu_group *group);

/* Those that have not ended. */
size_t mu_group_running(mu_group *group);

/* The array lives as long as the group. */
const mu_resource *mu_group_get_resources_per_worker(const mu_group *group, size_t *count);

/* Its strings live until the member is removed. */
typedef struct mu_member_metadata {
    size_t size;
    const char *node_id, *node_ip, *host_name;
    const char *const *gpu_ids;
    size_t gpu_count;
    uint32_t pid;
} mu_member_metadata;

MU_MUST_USE mu_status mu_group_member(mu_group *group, size_t index, mu_member_metadata *out);

/* Sends a signal to the process group of every member. */
MU_MUST_USE mu_status mu_group_signal(mu_group *group, int number);

/* For a command: waits until every member has exited with 0, or until the first fails. Then
 * `*exit_status`, if wanted, is that one's as a shell gives it, or -1 if it is not known.
 * DEADLINE_EXCEEDED after `timeout_s`, unless that is 0 or less. */
MU_MUST_USE mu_status mu_group_wait(mu_group *group, double timeout_s, int *exit_status);

/* A zero byte follows `data`. */
typedef struct mu_result {
    void *data;
    size_t size;
} mu_result;

/* One call of a library's function on one member. Each member runs its calls in the order that they
 * were made, and at most once. They go on whether or not anyone waits. */
typedef struct mu_future mu_future;

/* Calls `function` on every member. `count` is the room in `futures`, and must be the group's
 * length. The argument is copied. */
MU_MUST_USE mu_status mu_group_execute_async(mu_group *group, const char *function,
                                             const void *argument, size_t size, mu_future **futures,
                                             size_t count);
MU_MUST_USE mu_status mu_group_execute_single_async(mu_group *group, size_t index,
                                                    const char *function, const void *argument,
                                                    size_t size, mu_future **out);

/* Waits until all of one group's `futures` have succeeded, or until the first fails, whose status
 * names its rank, pid and host. DEADLINE_EXCEEDED after `timeout_s`, unless that is 0 or less. */
MU_MUST_USE mu_status mu_futures_wait(mu_future *const *futures, size_t count, double timeout_s);

/* Borrowed from the future. Empty unless it has succeeded. */
mu_result mu_future_result(const mu_future *future);

/* At any time. The call is not cancelled. Accepts NULL. */
void mu_future_release(mu_future *future);

/* The same two calls, waited for. On success the caller frees each result's data. */
MU_MUST_USE mu_status mu_group_execute(mu_group *group, const char *function, const void *argument,
                                       size_t size, mu_result *results, size_t count);
MU_MUST_USE mu_status mu_group_execute_single(mu_group *group, size_t index, const char *function,
                                              const void *argument, size_t size, mu_result *out);

#ifdef __cplusplus
}
#endif

#endif
