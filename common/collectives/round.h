/* One part of one call: each rank's contribution, and then the result that serves them all. */
#ifndef MU_COLLECTIVES_ROUND_H
#define MU_COLLECTIVES_ROUND_H

#include "base/clock.h"
#include "base/list.h"
#include "collectives/budget.h"
#include "collectives/call_shape.h"
#include "kernels/kernels.h"

typedef struct mu_round_input {
    bool arrived, acknowledged;
    mu_manner manner;
    mu_call_shape shape;
    mu_blob *data;   /* until the round is finished */
    uint64_t digest; /* from then on, of a unary call's */
} mu_round_input;

typedef struct mu_round {
    mu_list link;
    mu_position at;
    mu_time since; /* from when it has waited for a rank */
    mu_account *account;
    size_t cost;

    uint32_t world_size, arrived;
    mu_call_shape agreed;
    bool disputed;

    bool finished;
    uint32_t unacknowledged; /* ranks that may yet ask for the result again */
    mu_blob *result;
    mu_blob *sizes; /* uint64_t, of part 0 of an AllgatherV */

    mu_round_input ranks[];
} mu_round;

/* What a round takes before any data. */
size_t mu_round_overhead(uint32_t world_size);

MU_MUST_USE mu_status mu_round_create(mu_position at, uint32_t world_size, mu_account *account,
                                      mu_round **out);

/* Takes it out of its list. */
void mu_round_destroy(mu_round *round);

/* Shares the piece's data. A repeat counts once. Fails if the ranks disagree, saying who sent what,
 * or if the rank has sent something else already. */
MU_MUST_USE mu_status mu_round_add(mu_round *round, const mu_piece *piece);

/* Undoes that. */
void mu_round_remove(mu_round *round, uint32_t rank);

/* Once all have arrived and agree. The result may overwrite a rank's data. */
MU_MUST_USE mu_status mu_round_finish(mu_round *round, const mu_kernels *kernels);

/* Of a finished round: fails unless `piece` is what its rank sent. */
MU_MUST_USE mu_status mu_round_check_repeat(const mu_round *round, const mu_piece *piece);

void mu_round_acknowledge(mu_round *round, uint32_t rank);

/* Lists the ranks that have arrived, or those that have not, and returns how many they are. */
size_t mu_round_list(const mu_round *round, bool arrived, uint32_t *ranks);

#endif
