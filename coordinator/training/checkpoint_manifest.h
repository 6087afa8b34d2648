/* checkpoint.json: all of a checkpoint but its tensors' values. Messages lack the path. */
#ifndef MU_COORDINATOR_TRAINING_CHECKPOINT_MANIFEST_H
#define MU_COORDINATOR_TRAINING_CHECKPOINT_MANIFEST_H

#include "coordinator/training/checkpoint.h"
#include "tensor/checksum.h"

#define MU_MANIFEST_FILE "checkpoint.json"
#define MU_MODEL_FILE "model.safetensors"
#define MU_OPTIMIZER_FILE "optimizer.safetensors"

/* What the other two files hold. */
typedef struct mu_checkpoint_files {
    mu_file_seal model;
    mu_file_seal optimizer;          /* there is no such file unless there is a moment */
    const char *moments[MU_MOMENTS]; /* their names, which are static; NULL for one that is empty */
} mu_checkpoint_files;

/* With the moments named, and no seal yet. */
mu_checkpoint_files mu_checkpoint_files_for(mu_optimizer optimizer, const mu_training_state *state);
bool mu_checkpoint_has_moments(const mu_checkpoint_files *files);

/* Reads only the state's counts. The caller frees `*out`. */
MU_MUST_USE mu_status mu_checkpoint_manifest_format(const mu_layout *layout,
                                                    const mu_run_settings *settings,
                                                    const mu_training_state *state,
                                                    const mu_checkpoint_files *files, char **out);

/* Fills in the layout, the optimiser and the state's counts from trimmed text, which it alters.
 * DATA_LOSS or INVALID_ARGUMENT is damage, and FAILED_PRECONDITION a later version. */
MU_MUST_USE mu_status mu_checkpoint_manifest_parse(char *text, mu_saved_run *out,
                                                   mu_checkpoint_files *files);

#endif
