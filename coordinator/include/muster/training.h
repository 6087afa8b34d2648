/* libmuster-coordinator: training runs. docs/training.md explains them.
 *
 * Every function is safe from any thread and from a run's callbacks. A struct that starts with
 * `size` may grow in later releases: set that to its sizeof. Times are in seconds. Once the
 * coordinator has stopped, a run can still be read but not changed. */
#ifndef MUSTER_TRAINING_H
#define MUSTER_TRAINING_H

#include <muster/status.h>
#include <muster/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

struct mu_coordinator;
typedef struct mu_run mu_run;

/* The numbers of these three are those of their twins in muster.v1. */
typedef enum mu_optimizer {
    MU_ADAMW = 1,
    MU_SGD = 2, /* with Nesterov momentum */
    MU_FEDAVG = 3,
    MU_FEDADAM = 4,
} mu_optimizer;

typedef enum mu_run_state {
    MU_RUN_WAITING = 1,
    MU_RUN_RUNNING = 2,
    MU_RUN_PAUSED = 3,
    MU_RUN_FINISHED = 4,
    MU_RUN_FAILED = 5,
} mu_run_state;

typedef enum mu_trainer_state {
    MU_TRAINER_PENDING = 1,
    MU_TRAINER_ACTIVE = 2,
    MU_TRAINER_PAUSED = 3,
    MU_TRAINER_DEAD = 4,
    MU_TRAINER_DISCONNECTED = 5,
} mu_trainer_state;

/* Start from mu_run_default_settings. */
typedef struct mu_run_settings {
    size_t size;
    const char *name;

    uint32_t min_workers;
    double start_timeout; /* how long the run waits for them before it fails */
    bool manual_start;    /* it waits for mu_run_start, even once they have come */
    uint64_t total_steps; /* 0 means until mu_run_finish */

    bool deltas; /* trainers push the change in their weights after `local_steps` */
    uint32_t local_steps;
    bool asynchronous;
    uint32_t pushes_per_step; /* 0 means one from each active trainer, or 1 if asynchronous */
    uint32_t quorum;          /* 0 means `min_workers` */
    double round_timeout;
    uint32_t max_staleness;     /* 0 means twice the number of active trainers */
    uint64_t push_memory;       /* 0 means 256 MiB, or twice the model if that is more */
    const char *const *buffers; /* shell patterns for further tensors that are only averaged */
    size_t buffer_count;

    mu_optimizer optimizer;
    double learning_rate;
    double lr_min; /* below 0 means 0 on gradients, and `learning_rate` on deltas */
    uint64_t warmup_steps;
    double beta1, beta2, epsilon; /* AdamW's */
    double momentum;              /* SGD's */
    double weight_decay;
    double clip_norm; /* 0 means no clipping */

    mu_compression compression;
    double topk_ratio;

    uint32_t batch_size; /* for a trainer with 8 GiB of memory */
    uint32_t max_accumulation;
    bool fixed_batch; /* every trainer gets `batch_size`, and no accumulation */
    double heartbeat_timeout;
    bool allow_rejoin;

    const char *checkpoint_dir; /* NULL means a folder in the coordinator's state folder */
    uint64_t checkpoint_every;  /* 0 means only on demand, on stopping and at the end */
    uint32_t keep_checkpoints;

    const char *flower; /* HOST:PORT at which to serve Flower's protocol to anyone, or NULL */
    bool plaintext;     /* that port has no TLS */
    const char *const *config; /* "KEY=VALUE", or "ROUND:KEY=VALUE" from that round on */
    size_t config_count;
    uint64_t evaluate_every; /* 0 means never */
} mu_run_settings;

/* Fills in the first `settings->size` bytes, with the defaults that go with `optimizer`. */
void mu_run_default_settings(mu_run_settings *settings, mu_optimizer optimizer);

/* Copies the settings and the tensors. With no tensors, the run starts from the newest checkpoint
 * in `checkpoint_dir`, or else from the weights of its first trainer. It is kept across restarts,
 * after which this gives ALREADY_EXISTS and mu_run_open finds it. */
MU_MUST_USE mu_status mu_run_create(struct mu_coordinator *coordinator,
                                    const mu_run_settings *settings, const mu_tensor *tensors,
                                    size_t count, mu_run **out);

/* The same, from a safetensors file. */
MU_MUST_USE mu_status mu_run_create_from_file(struct mu_coordinator *coordinator,
                                              const mu_run_settings *settings, const char *path,
                                              mu_run **out);
MU_MUST_USE mu_status mu_run_open(struct mu_coordinator *coordinator, const char *name,
                                  mu_run **out);

/* Before its coordinator is destroyed. The run goes on. Accepts NULL. */
void mu_run_close(mu_run *run);

/* Its checkpoints go too, unless it was given a `checkpoint_dir`. It must still be closed. */
MU_MUST_USE mu_status mu_run_delete(mu_run *run);

/* Both give DEADLINE_EXCEEDED, saying what is awaited; and a failed run's own failure. The second
 * also fails if the last checkpoint did, though the run is finished: mu_run_save tries again. */
MU_MUST_USE mu_status mu_run_wait_for_trainers(mu_run *run, double timeout);
MU_MUST_USE mu_status mu_run_wait_until_finished(mu_run *run, double timeout);

/* With the trainers that it has, even if they are fewer than `min_workers`. */
MU_MUST_USE mu_status mu_run_start(mu_run *run);
MU_MUST_USE mu_status mu_run_pause(mu_run *run);

/* A paused run goes on, and one that failed for want of trainers waits for them again. */
MU_MUST_USE mu_status mu_run_resume(mu_run *run);

/* Both return once the checkpoint is on the disk. A run is finished even if that fails. */
MU_MUST_USE mu_status mu_run_finish(mu_run *run);
MU_MUST_USE mu_status mu_run_save(mu_run *run);

/* Goes back to a checkpoint of the same model: its weights, optimiser state and step. A relative
 * `path` is under the run's folder of checkpoints, where those of later steps are set aside. */
MU_MUST_USE mu_status mu_run_load(mu_run *run, const char *path);

/* Copies the current weights into `tensors`, which match the run's by names and shapes. `step` may
 * be NULL. */
MU_MUST_USE mu_status mu_run_read_weights(mu_run *run, const mu_tensor *tensors, size_t count,
                                          uint64_t *step);

typedef struct mu_run_progress {
    size_t size;
    mu_run_state state;
    uint64_t step;
    double learning_rate; /* of the next step */
    uint32_t connected, active;
    size_t trainers; /* with those that have gone */
    uint64_t total_samples;
    double last_loss;
    double average_loss, samples_per_second; /* over the last 100 steps */
    char awaited[512];
    char problem[512];
    char last_checkpoint[4096]; /* a folder, or "" */
} mu_run_progress;

MU_MUST_USE mu_status mu_run_get_progress(mu_run *run, mu_run_progress *out);

typedef struct mu_trainer_info {
    size_t size;
    uint64_t id;
    char name[129];
    mu_trainer_state state;
    uint32_t shard, batch_size, accumulation;
    uint64_t local_step, pushes, refusals;
    double last_loss, samples_per_second;
    double silent_seconds; /* since its last heartbeat */
    double connected_seconds;
    uint64_t bytes_received, bytes_sent; /* by the coordinator */
} mu_trainer_info;

/* Trainers are in the order of first joining. Both give NOT_FOUND. */
MU_MUST_USE mu_status mu_run_get_trainer_at(mu_run *run, size_t index, mu_trainer_info *out);
MU_MUST_USE mu_status mu_run_get_trainer(mu_run *run, uint64_t id, mu_trainer_info *out);

typedef struct mu_step_info {
    size_t size;
    uint64_t step;
    uint32_t pushes;
    uint64_t samples;
    double loss;
    double learning_rate; /* that the step used */
} mu_step_info;

/* Any may be NULL. They run in order on one thread for all runs, which training does not wait
 * for, so events queue without limit behind one that is slow. They may not stop or destroy the
 * coordinator. */
typedef struct mu_run_callbacks {
    size_t size;
    void *context;
    void (*on_join)(void *context, const mu_trainer_info *trainer);
    void (*on_leave)(void *context, const mu_trainer_info *trainer);
    void (*on_step)(void *context, const mu_step_info *step);
    void (*on_checkpoint)(void *context, uint64_t step, const char *path, mu_status outcome);
} mu_run_callbacks;

/* For the events from now on; NULL for none. Those before it have been delivered when it returns,
 * unless it is called from a callback. So have all, once the coordinator has stopped. */
MU_MUST_USE mu_status mu_run_set_callbacks(mu_run *run, const mu_run_callbacks *callbacks);

#ifdef __cplusplus
}
#endif

#endif
