/* The rules of slots: workers offer resources, and claims hold them. No I/O, no clock. */
#ifndef MU_COORDINATOR_GROUPS_POOL_H
#define MU_COORDINATOR_GROUPS_POOL_H

#include "base/clock.h"
#include "base/list.h"
#include "client/groups/resources.h"
#include "trust/identity.h"

/* On one worker, however little each takes. */
enum {
    MU_MAX_NODE_SLOTS = 1024
};

/* A worker that is serving. */
typedef struct mu_node {
    mu_list link;
    char id[MU_ID_SIZE];
    mu_pb_hello_request *hello; /* without an offer, it takes no slots */
    bool closed;                /* to new slots, by the operator */
    mu_time shunned_until;      /* its worker may be dead, though heartbeats do not show it yet */
    mu_resources total, free;
    uint64_t gpu_used[MU_MAX_GPUS];
    size_t slots;
    size_t room, ours; /* for the claim that is being placed */
} mu_node;

typedef struct mu_claim_slot {
    mu_list link;
    mu_node *node; /* NULL until it is granted, and once its worker has gone */
    uint64_t gpus; /* a bit for each of the node's that it has, or shares */
    bool taken;    /* by a member */
} mu_claim_slot;

typedef struct mu_claim {
    mu_list link;
    char id[MU_ID_SIZE];
    mu_resources shape; /* of each slot */
    mu_pb_placement placement;
    mu_list slots;
    bool kept;    /* a slot stays when its member has ended: this is a reservation */
    size_t users; /* it is freed when the last of them leaves */
} mu_claim;

/* Needs mu_pool_init. */
typedef struct mu_pool {
    mu_list nodes;  /* in the order first seen */
    mu_list claims; /* oldest first */
} mu_pool;

void mu_pool_init(mu_pool *pool);

/* Its claims must be gone. */
void mu_pool_clear(mu_pool *pool);

/* Adds a worker, or brings it up to date. One whose offer has changed loses its slots. */
MU_MUST_USE mu_status mu_pool_admit(mu_pool *pool, const char *id, const mu_pb_hello_request *hello,
                                    bool closed);

/* Its slots are awaited again, once they are not taken. */
void mu_pool_withdraw(mu_pool *pool, const char *id);

/* Places all that a claim awaits, or none of it, for each claim in turn. One that does not fit
 * holds up no other. */
void mu_pool_grant(mu_pool *pool, mu_time now);

/* It has no slots yet, and one user. */
MU_MUST_USE mu_status mu_claim_create(mu_pool *pool, const char *id, const mu_resources *shape,
                                      mu_pb_placement placement, mu_claim **out);
void mu_claim_leave(mu_claim *claim);
MU_DEFINE_DROP(mu_claim, mu_claim_leave);

/* Awaits `count` more slots. After a failure, trim it. */
MU_MUST_USE mu_status mu_claim_grow(mu_claim *claim, size_t count);

/* Gives up the slots that are not taken, unless it is kept. */
void mu_claim_trim(mu_claim *claim);

typedef struct mu_claim_counts {
    size_t slots, taken, awaited;
    size_t vacant; /* could be taken now */
} mu_claim_counts;

mu_claim_counts mu_claim_count(const mu_claim *claim, mu_time now);

/* NULL if none is vacant. */
mu_claim_slot *mu_claim_take(mu_claim *claim, mu_time now);
void mu_claim_give_back(mu_claim *claim, mu_claim_slot *slot);

/* Whether new slots may go there. */
bool mu_node_is_open(const mu_node *node, mu_time now);

/* How many more slots of `shape` it has room for. */
size_t mu_node_room(const mu_node *node, const mu_resources *shape);

#endif
