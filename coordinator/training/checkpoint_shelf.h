/* The folders in a run's folder of checkpoints, and the renames by which they come and go. Any
 * other name is left alone. For one thread of one process at a time. */
#ifndef MU_COORDINATOR_TRAINING_CHECKPOINT_SHELF_H
#define MU_COORDINATOR_TRAINING_CHECKPOINT_SHELF_H

#include "base/memory.h"
#include "base/path.h"

/* What may follow "step-00000100". */
#define MU_SHELF_WHOLE ""
#define MU_SHELF_PARTIAL ".partial"   /* being written or removed */
#define MU_SHELF_REPLACED ".replaced" /* whole, and making way for another of its step */
#define MU_SHELF_CORRUPT ".corrupt"
#define MU_SHELF_ABANDONED ".abandoned"

typedef struct mu_shelf_name {
    char text[48];
} mu_shelf_name;

mu_shelf_name mu_shelf_name_of(uint64_t step, const char *suffix);
MU_MUST_USE mu_status mu_shelf_path(const char *folder, uint64_t step, const char *suffix,
                                    mu_path *out);

/* Zeroed is empty. */
typedef struct mu_steps {
    uint64_t *items; /* ascending */
    size_t count, capacity;
} mu_steps;

/* Suits MU_SCOPED, and is needed after a failure below too. */
void mu_steps_clear(mu_steps *steps);

/* The steps that have a folder with this suffix; none if `folder` does not exist. */
MU_MUST_USE mu_status mu_shelf_list(const char *folder, const char *suffix, mu_steps *out);

/* Puts back any checkpoint that a crash left making way for one that never came. */
MU_MUST_USE mu_status mu_shelf_restore(const char *folder);

/* Removes what it can of those that are partial, and of those that have been replaced. */
void mu_shelf_sweep(const char *folder);

/* Durably makes the step's partial folder its whole one. Any that was there is left to be swept. */
MU_MUST_USE mu_status mu_shelf_publish(const char *folder, uint64_t step);

/* Gives a whole one the suffix, and a number too if that name is taken. */
MU_MUST_USE mu_status mu_shelf_set_aside(const char *folder, uint64_t step, const char *suffix);

/* Abandons those after `step`, and removes all but the newest `keep` of the rest. */
MU_MUST_USE mu_status mu_shelf_prune(const char *folder, uint64_t step, size_t keep);

#endif
