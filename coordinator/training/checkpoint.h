/* A run's checkpoints on the disk. docs/checkpoints.md has the format. Every call blocks. */
#ifndef MU_COORDINATOR_TRAINING_CHECKPOINT_H
#define MU_COORDINATOR_TRAINING_CHECKPOINT_H

#include <muster/training.h>

#include "base/log.h"
#include "base/path.h"
#include "coordinator/training/state.h"

/* Zeroed is empty. */
typedef struct mu_saved_run {
    mu_layout layout;
    mu_training_state state;
    mu_optimizer optimizer; /* whose moments those are; 0 for a plain file of weights */
    mu_path path;
} mu_saved_run;

/* Suits MU_SCOPED, and is needed after a failure below too. */
void mu_saved_run_clear(mu_saved_run *saved);

/* Whether a float tensor of this name is only averaged: BatchNorm's statistics, and those that
 * `settings->buffers` names. */
bool mu_is_buffer_name(const mu_run_settings *settings, const char *name);

/* Reads any safetensors file as step 0, with its tensors in the natural order of their names, where
 * "2" comes before "10". Messages lack the path. */
MU_MUST_USE mu_status mu_saved_run_import(const char *path, const mu_run_settings *settings,
                                          mu_saved_run *out);

/* Reads and verifies the checkpoint that is the folder `path`. */
MU_MUST_USE mu_status mu_saved_run_read(const char *path, mu_saved_run *out);

/* Fails unless `saved` holds no optimiser's state but that of these settings. */
MU_MUST_USE mu_status mu_saved_run_check_optimizer(const mu_saved_run *saved,
                                                   const mu_run_settings *settings);

/* Reads the newest sound checkpoint in `folder`. Each corrupt one before it is logged and set
 * aside, and `*skipped` tells of the first. NOT_FOUND if there never was any. DATA_LOSS if none is
 * sound, and then none is set aside. One from a later release is refused, and never passed over. */
MU_MUST_USE mu_status mu_checkpoints_read_newest(const char *folder, const mu_log *log,
                                                 mu_saved_run *out, mu_status *skipped);

/* Whether `folder` holds any, sound or not. */
bool mu_checkpoints_exist(const char *folder);

/* Writes `snapshot` into `folder`, in place of any of that step, and gives its path. It is whole or
 * absent after a crash, and durable on success. Then those of later steps are set aside, and all
 * but the newest `settings->keep_checkpoints` removed. A failure leaves the others as they were and
 * no litter. Releases the snapshot's blobs as it goes; the caller still clears it. */
MU_MUST_USE mu_status mu_checkpoints_write(const char *folder, const mu_layout *layout,
                                           const mu_run_settings *settings,
                                           mu_training_state *snapshot, mu_path *out);

#endif
