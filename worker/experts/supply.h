/* Getting one expert into memory: from this machine's checkpoint, or else from the cache, or else
 * from the load's sources. */
#ifndef MU_WORKER_EXPERTS_SUPPLY_H
#define MU_WORKER_EXPERTS_SUPPLY_H

#include <stdatomic.h>

#include "kernels/compute.h"
#include "tensor/checkpoint.h"
#include "worker/experts/cache.h"
#include "worker/experts/fetcher.h"

/* What the threads of one Load share. All of it is borrowed. */
typedef struct mu_supply {
    const mu_request *order;
    const mu_pb_load_request *load;
    const mu_manifest *manifest;
    const mu_checkpoint *checkpoint; /* may be NULL */
    const mu_compute *compute;
    mu_cache *cache;
    const mu_credentials *credentials;
    const mu_log *log;
    _Atomic uint64_t *fetched_bytes;
    atomic_flag warned; /* that the cache cannot be written */
} mu_supply;

/* `*fetcher` is this thread's, and is made if it is needed and NULL. */
MU_MUST_USE mu_status mu_supply_expert(mu_supply *supply, mu_fetcher **fetcher, uint32_t layer,
                                       uint32_t index, mu_expert **out);

#endif
