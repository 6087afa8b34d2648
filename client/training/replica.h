/* A trainer's own tensors, seen as the parts of the run's model. */
#ifndef MU_CLIENT_TRAINING_REPLICA_H
#define MU_CLIENT_TRAINING_REPLICA_H

#include "tensor/layout.h"

/* Zeroed is empty. */
typedef struct mu_replica {
    mu_layout own; /* as the caller gave them */
    void **own_arrays;

    /* The rest is in the run's order. The layout has its buffers, and the caller's types. */
    mu_layout layout;
    size_t *order;    /* among the caller's */
    void **arrays;    /* the caller's */
    void **gradients; /* the caller's, during a push */
    float *base;      /* the parameters as they were pulled, in a run on deltas */
} mu_replica;

/* Borrows the tensors' data. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_replica_init(const mu_tensor *tensors, size_t count, mu_replica *out);
void mu_replica_clear(mu_replica *replica);

/* Takes on the run's order and its choice of buffers. */
MU_MUST_USE mu_status mu_replica_follow(mu_replica *replica, const mu_layout *model, bool deltas);

/* Copies a part of the run's weights, of the right size, into the tensors. */
void mu_replica_fill(mu_replica *replica, size_t part, const void *bytes);

/* What a push holds before it is compressed: the arrays, less `base` unless that is NULL. Its parts
 * are worked out whenever they are needed, which spares a copy of the model. */
typedef struct mu_raw_push {
    const mu_layout *layout;
    void *const *arrays;
    const float *base;
} mu_raw_push;

/* Both borrow from the replica. `gradients`, in the caller's order, is NULL in a run on deltas. */
mu_raw_push mu_replica_weights(const mu_replica *replica);
mu_raw_push mu_replica_push(mu_replica *replica, const void *const *gradients);

void mu_raw_push_pack(const mu_raw_push *raw, size_t part, void *out);

#endif
