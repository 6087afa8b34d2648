/* libmuster: a trainer of a run, from C. docs/trainers-c.md explains it.
 *
 * A trainer repeats: pull, compute, push. A thread of its own sends its heartbeats, and joins again
 * after a lost connection or a restart of the coordinator, which a call only feels as a delay.
 *
 * A trainer is for one thread at a time, but any may pause or resume it. A struct that starts with
 * `size` may grow in later releases: set that to its sizeof, and zero what you do not use. Times
 * are in seconds. */
#ifndef MUSTER_TRAINER_H
#define MUSTER_TRAINER_H

#include <muster/client.h>
#include <muster/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mu_trainer mu_trainer;

typedef struct mu_trainer_options {
    size_t size;
    const char *name; /* otherwise the host's, and a random suffix */
    bool has_shard;   /* otherwise the run picks one */
    uint32_t shard;

    bool has_compression; /* otherwise the run's */
    mu_compression compression;
    double topk_ratio;      /* 0 means the run's */
    bool no_error_feedback; /* what compression leaves out of a push is lost */

    /* With this machine's cores and memory, these decide its batch size. 0 is unknown. */
    uint32_t max_batch_size;
    uint32_t accelerators;
    uint64_t accelerator_memory_bytes;

    double timeout;  /* for each call, from the end of any pause of the run; 0 means an hour */
    double patience; /* for a coordinator that cannot be reached; 0 means 10 minutes */
} mu_trainer_options;

/* Joins `run`, or if that is NULL the one that the cluster's credential is confined to, or else
 * the only one. `options` may be NULL. The tensors must match the run's by names and shapes, in any
 * order. Their `data` is borrowed until the trainer is closed, and used only during a pull or a
 * push. */
MU_MUST_USE mu_status mu_trainer_open(mu_cluster *cluster, const char *run,
                                      const mu_trainer_options *options, const mu_tensor *tensors,
                                      size_t count, mu_trainer **out);

/* Leaves the run. Before its cluster is closed. Accepts NULL. */
void mu_trainer_close(mu_trainer *trainer);

/* The run's `config` for one round. It and its strings last until the next pull. */
typedef struct mu_round_config mu_round_config;

/* Each gives `fallback` unless `key` has a value of its kind. */
double mu_round_config_number(const mu_round_config *config, const char *key, double fallback);
int64_t mu_round_config_integer(const mu_round_config *config, const char *key, int64_t fallback);
bool mu_round_config_flag(const mu_round_config *config, const char *key, bool fallback);
const char *mu_round_config_text(const mu_round_config *config, const char *key,
                                 const char *fallback);

typedef struct mu_assignment {
    size_t size;
    uint64_t step; /* the weights' version */
    bool finished; /* they are the last, and no push is wanted */
    bool evaluate; /* the run would like mu_trainer_report_evaluation for them */
    uint32_t shard, shards;
    uint32_t turn; /* how many pushes of this shard are already waiting for a step */
    uint32_t batch_size;
    uint32_t accumulation; /* batches for each gradient */
    bool deltas;           /* change the weights in place, by `local_steps` steps, and then push */
    uint32_t local_steps;
    double learning_rate; /* of the coordinator's optimiser */
    const mu_round_config *config, *evaluation_config;
} mu_assignment;

/* Waits until the run wants a push or is finished, and fills the tensors with its weights. A run
 * that has none first takes the tensors' values. DEADLINE_EXCEEDED says what the run awaits. After
 * a failure the tensors may hold a mixture of old and new. */
MU_MUST_USE mu_status mu_trainer_pull(mu_trainer *trainer, mu_assignment *out);

typedef struct mu_metric {
    const char *name;
    double value;
} mu_metric;

typedef struct mu_trainer_report {
    size_t size;
    uint64_t samples;
    double loss;              /* the mean over those samples */
    const mu_metric *metrics; /* at most 64, and means likewise */
    size_t metric_count;
} mu_trainer_report;

/* Sends what came of the last pull. gradients[i] is the mean gradient of tensor i, in its type, or
 * NULL for zeros; a buffer's is ignored, and its values are sent. In a run on deltas `gradients` is
 * NULL, and the change in the tensors since the pull is sent.
 *
 * A push that comes too late is no failure: `*counted`, unless NULL, becomes false. One that is
 * unsound gives INVALID_ARGUMENT, and names the tensor. After both, pull again. */
MU_MUST_USE mu_status mu_trainer_push(mu_trainer *trainer, const void *const *gradients,
                                      const mu_trainer_report *report, bool *counted);

/* Says how the weights of the last pull did. It is dropped if the run has moved on. */
MU_MUST_USE mu_status mu_trainer_report_evaluation(mu_trainer *trainer,
                                                   const mu_trainer_report *report);

/* No step waits for a trainer that is paused, and it is given no work. */
MU_MUST_USE mu_status mu_trainer_pause(mu_trainer *trainer);
MU_MUST_USE mu_status mu_trainer_resume(mu_trainer *trainer);

typedef struct mu_trainer_counters {
    size_t size;
    uint64_t bytes_sent, bytes_received; /* of tensors, without framing */
    uint64_t pushes;                     /* that counted */
    uint64_t late_pushes;
    mu_status last_lateness; /* why the last of those did not count */
    uint64_t rejoins;
} mu_trainer_counters;

MU_MUST_USE mu_status mu_trainer_get_counters(mu_trainer *trainer, mu_trainer_counters *out);

#ifdef __cplusplus
}
#endif

#endif
