/* One model's copies: where they are planned, and where they are. No I/O, no clock.
 *
 * A move is made before it breaks. A copy that is no longer planned goes on serving until every
 * planned copy of its expert does. Only then is it retired, and dropped. */
#ifndef MU_COORDINATOR_EXPERTS_LEDGER_H
#define MU_COORDINATOR_EXPERTS_LEDGER_H

#include "base/address.h"
#include "base/clock.h"
#include "base/index.h"
#include "coordinator/experts/placement.h"
#include "rpc/control.h"
#include "tensor/manifest.h"

typedef enum mu_attendance {
    MU_ABSENT,
    MU_PRESUMED, /* not heard from since the coordinator started, and taken to hold its plan */
    MU_SERVING,
} mu_attendance;

/* Sums over a stake, as of the last review. */
typedef struct mu_stake_sums {
    uint32_t wanted, extra;
    uint32_t awaited;  /* wanted, and not serving */
    uint32_t unwanted; /* in the worker's memory all the same */
    uint64_t wanted_bytes, extra_bytes, awaited_bytes, unwanted_bytes;
} mu_stake_sums;

/* One worker's part in the model, which may be none. */
typedef struct mu_stake {
    char worker_id[MU_ID_SIZE];
    mu_index_entry entry;
    mu_address_text address;
    mu_attendance attendance;
    mu_time excused_until; /* if it is not serving, its copies stay its own till then */
    bool has_checkpoint;
    uint64_t speed;
    mu_status problem; /* with its last load */
    mu_time shunned_until;
    mu_stake_sums sums;
    uint8_t copies[]; /* as in mu_candidate */
} mu_stake;

/* Zeroed is empty. Read the fields freely. */
typedef struct mu_ledger {
    mu_manifest manifest;
    uint64_t expert_bytes[MU_MAX_LAYERS];
    size_t places;
    uint32_t replicas;
    mu_stake **stakes;
    size_t stake_count, stake_capacity;
    mu_index by_worker; /* since each heartbeat looks one up */
    float *traffic;
    float *reported; /* not in the traffic yet */

    /* As of the last review, in experts. */
    uint32_t missing;  /* have no copy that serves */
    uint32_t degraded; /* have fewer than the replicas, confirmed by their workers */
} mu_ledger;

/* With the shares of `model` as its plan, all presumed. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_ledger_open(const mu_pb_model *model, mu_ledger *out);
void mu_ledger_clear(mu_ledger *ledger);

/* NULL if there is none. */
mu_stake *mu_ledger_find(const mu_ledger *ledger, const char *worker_id);

/* Whether any worker is still presumed. */
bool mu_ledger_is_recovering(const mu_ledger *ledger);

/* Adds an empty and absent one if need be. */
MU_MUST_USE mu_status mu_ledger_provide(mu_ledger *ledger, const char *worker_id, mu_stake **out);
void mu_ledger_remove(mu_ledger *ledger, mu_stake *stake);

/* Takes a worker's word for what it holds, which is nothing if `held` is NULL or is another model.
 */
void mu_ledger_take_stock(mu_ledger *ledger, mu_stake *stake, const mu_pb_held_model *held);

/* The same as it arrives, when all that it holds joins the plan, for placement to keep or trim. */
void mu_ledger_welcome(mu_ledger *ledger, mu_stake *stake, const mu_pb_held_model *held);
void mu_ledger_lose(const mu_ledger *ledger, mu_stake *stake);

/* Adds what workers have reported to the traffic, and returns whether there was any. Call it once
 * all have had their turn, or the first one's experts would seem to be the busiest. */
bool mu_ledger_sum_traffic(mu_ledger *ledger);

/* Retires what can be, and brings the sums and the counts up to date. */
MU_MUST_USE mu_status mu_ledger_review(mu_ledger *ledger);

/* Picks copies by their flags. */
typedef struct mu_copy_filter {
    uint8_t any, none;
} mu_copy_filter;

/* Adds a mu_pb_layer_experts for each layer that has such copies, up to `most` of them. */
MU_MUST_USE mu_status mu_ledger_list(const mu_ledger *ledger, const mu_stake *stake,
                                     mu_copy_filter filter, size_t most, mu_messages *out);

#endif
