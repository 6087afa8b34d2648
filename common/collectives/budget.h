/* The memory that a server's jobs share. */
#ifndef MU_COLLECTIVES_BUDGET_H
#define MU_COLLECTIVES_BUDGET_H

#include <stdbool.h>
#include <stddef.h>

typedef struct mu_budget {
    size_t limit, used;
} mu_budget;

/* One job's part of it. */
typedef struct mu_account {
    mu_budget *budget;
    size_t held;
} mu_account;

/* A job may hold half of what the others leave. So one that is stuck with all that it can get never
 * shuts out the next, and a gather has room for its result beside its inputs. */
static inline size_t mu_account_limit(const mu_account *account) {
    size_t others = account->budget->used - account->held;
    return others < account->budget->limit ? (account->budget->limit - others) / 2 : 0;
}

static inline bool mu_account_has_room(const mu_account *account, size_t bytes) {
    return account->held + bytes <= mu_account_limit(account);
}

/* Changes what something costs, which `*cost` records. */
static inline void mu_account_charge(mu_account *account, size_t *cost, size_t bytes) {
    account->held += bytes - *cost;
    account->budget->used += bytes - *cost;
    *cost = bytes;
}

#endif
