/* The experts that this worker holds. One thread changes the shelf, while any may read it. */
#ifndef MU_WORKER_EXPERTS_SHELF_H
#define MU_WORKER_EXPERTS_SHELF_H

#include "kernels/compute.h"
#include "rpc/control.h"
#include "tensor/checkpoint.h"
#include "trust/identity.h"

typedef struct mu_shelf mu_shelf;

/* The experts of one model. It lasts for as long as anyone has a reference. */
typedef struct mu_holding mu_holding;

MU_MUST_USE mu_status mu_shelf_create(mu_shelf **out);
void mu_shelf_destroy(mu_shelf *shelf);
MU_DEFINE_DROP(mu_shelf, mu_shelf_destroy);

uint64_t mu_shelf_bytes(mu_shelf *shelf);

/* Returns a reference. An empty name means the only model. */
MU_MUST_USE mu_status mu_shelf_find(mu_shelf *shelf, const char *name, mu_holding **out);

/* Returns the bytes that the model took, or 0 if it was not there or was spared. */
uint64_t mu_shelf_remove(mu_shelf *shelf, const char *name, bool only_if_managed);

/* Takes `checkpoint`, which may be NULL, on success only. The holding reaches the shelf with its
 * first mu_holding_add. */
MU_MUST_USE mu_status mu_holding_create(mu_shelf *shelf, const char *name,
                                        const mu_manifest *manifest, mu_checkpoint *checkpoint,
                                        mu_holding **out);
void mu_holding_release(mu_holding *holding);
MU_DEFINE_DROP(mu_holding, mu_holding_release);

const char *mu_holding_name(const mu_holding *holding);
const mu_checkpoint *mu_holding_checkpoint(const mu_holding *holding);
const mu_manifest *mu_holding_manifest(const mu_holding *holding);
uint64_t mu_holding_expert_bytes(const mu_holding *holding, uint32_t layer);

/* No other holding has it, ever. */
uint64_t mu_holding_serial(const mu_holding *holding);

typedef struct mu_shelved_expert {
    uint32_t layer, index;
    mu_expert *expert;
} mu_shelved_expert;

/* Takes the experts, all at once, into places that are empty. `managed` sticks once it is true. */
void mu_holding_add(mu_holding *holding, mu_shelved_expert *experts, size_t count, bool managed);

/* For the thread that changes the shelf, and an expert that the model has. A holding that is left
 * with none leaves the shelf. */
bool mu_holding_has(const mu_holding *holding, uint32_t layer, uint32_t index);
void mu_holding_remove(mu_holding *holding, uint32_t layer, uint32_t index);

/* Looks up the expert of each pair, and counts the traffic. `order` has the pairs by expert, and
 * the caller gets one share of each different expert. NOT_FOUND names one that is not held. */
MU_MUST_USE mu_status mu_holding_lend(mu_holding *holding, uint32_t layer, const uint32_t *indices,
                                      const uint32_t *order, size_t count, mu_expert **out);

/* `with_hits` starts the count of traffic afresh. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_holding_describe(mu_holding *holding, bool with_hits,
                                          mu_pb_held_model **out);

/* Adds each model that `viewer` may see, or all if it is NULL. */
MU_MUST_USE mu_status mu_shelf_describe(mu_shelf *shelf, const mu_identity *viewer,
                                        mu_messages *out);

#endif
