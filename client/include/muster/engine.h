/* libmuster: the progress engine, which drives a program's messages as it drives the daemons.
 *
 * Nothing moves but in a pass of the engine. The progress thread makes them while it runs, and
 * otherwise whichever thread calls for progress or waits for a transfer. Callbacks run in a pass,
 * one at a time, and may call anything that does not wait.
 *
 * Every function is safe from any thread. A `timeout_s` of 0 or less is no limit. */
#ifndef MUSTER_ENGINE_H
#define MUSTER_ENGINE_H

#include <pthread.h>

#include <muster/client.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_engine mu_engine;

typedef struct mu_engine_options {
    size_t size;
    /* With a job, the engine is that rank of it: it listens, can reach the other ranks by number,
     * and talks to nobody else. With none it talks to any engine that has none. A credential that
     * is confined to a job, or to a rank, supplies them if `job` is NULL. */
    const char *job;
    uint32_t rank;

    /* A send or a receive only joins a queue, and the next pass starts it. */
    bool delayed_submission;
    /* No endpoint uses shared memory. */
    bool tls_only;
    /* For connecting, and for a peer that has fallen silent: at least 2; 0 means 40. A peer that
     * makes no passes answers only every 5 s, so keep it above 12 unless all have a progress
     * thread. */
    double peer_timeout_s;
    uint64_t max_message_bytes; /* that peers may send here; 0 means 4 GiB */
    /* Messages that wait for their receive take this much, and 1 MiB more for each endpoint, before
     * their senders have to wait. 0 means 64 MiB. */
    uint64_t unmatched_bytes;
} mu_engine_options;

/* Gets a certificate from the coordinator. The cluster may be closed afterwards. `options` may be
 * NULL. */
MU_MUST_USE mu_status mu_engine_open(mu_cluster *cluster, const mu_engine_options *options,
                                     mu_engine **out);

/* Stops the thread, cancels the transfers in flight, and closes every listener and endpoint, whose
 * callbacks run here. It waits up to the peer timeout for peers to take what has been sent, which
 * includes every send on an endpoint that was closed before, and says if one has not. The engine is
 * gone either way. Not from a callback, nor while another thread is in a call on it other than
 * mu_completion_wait. Accepts NULL. */
mu_status mu_engine_close(mu_engine *engine);

/* One pass that does not wait; and such passes until one finds nothing to do. Both say whether
 * anything was done, and do nothing while another thread is making passes. */
bool mu_engine_progress_once(mu_engine *engine);
bool mu_engine_progress(mu_engine *engine);

/* Sleeps until something has happened since this last returned: a message has arrived, a transfer
 * or an endpoint has ended, a peer has connected, or there was a signal. False after `timeout_s`.
 */
bool mu_engine_wait_progress(mu_engine *engine, double timeout_s);

/* Wakes a thread that is in mu_engine_wait_progress, or waits for the descriptor; or else the next.
 * Not for a signal handler. */
void mu_engine_signal(mu_engine *engine);

/* For your own poll or epoll loop, in place of a progress thread. The engine owns the descriptor.
 *
 *     do mu_engine_progress(engine); while (!mu_engine_arm(engine));
 *     epoll_wait(...);
 *
 * After an arm that returns true, it becomes readable when a pass has work. */
MU_MUST_USE mu_status mu_engine_descriptor(mu_engine *engine, int *out);
MU_MUST_USE bool mu_engine_arm(mu_engine *engine);

typedef struct mu_thread_options {
    size_t size;
    bool polling;                   /* it never sleeps, and so takes a core */
    void (*started)(void *context); /* runs on it before its first pass; may be NULL */
    void *context;
} mu_thread_options;

/* Returns once `started` has. FAILED_PRECONDITION if one is running. `options` may be NULL. */
MU_MUST_USE mu_status mu_engine_start_thread(mu_engine *engine, const mu_thread_options *options);

/* Waits for it to end, if there is one. From a callback, it ends after this pass. */
void mu_engine_stop_thread(mu_engine *engine);

bool mu_engine_thread_is_running(mu_engine *engine);

/* False if none is running. */
bool mu_engine_thread_id(mu_engine *engine, pthread_t *out);

typedef enum mu_moment {
    MU_BEFORE_PASS,
    MU_AFTER_PASS
} mu_moment;

/* Has `run` called once, by the thread that makes the next pass, and waits for it to return. If it
 * has not begun within `timeout_s` it never will, and that is DEADLINE_EXCEEDED. From a callback it
 * is called at once. */
MU_MUST_USE mu_status mu_engine_call(mu_engine *engine, mu_moment moment,
                                     void (*run)(void *context), void *context, double timeout_s);

bool mu_engine_delays_submission(const mu_engine *engine);

/* Its strings live as long as the engine. */
typedef struct mu_engine_info {
    size_t size;
    const char *id;  /* of the identity that peers see */
    const char *job; /* NULL if it has none */
    uint32_t rank, world_size;
    bool delayed_submission, shared_memory, thread_running, thread_polling;
    double peer_timeout_s;
    uint64_t max_message_bytes, unmatched_bytes;
    size_t eager_bytes;  /* a larger message waits for its receive */
    size_t endpoints;    /* that have not ended */
    size_t transfers;    /* in flight */
    uint64_t held_bytes; /* by unmatched messages */
} mu_engine_info;

MU_MUST_USE mu_status mu_engine_get_info(mu_engine *engine, mu_engine_info *out);

#ifdef __cplusplus
}
#endif

#endif
