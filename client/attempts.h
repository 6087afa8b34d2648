/* Getting each pair of one Exec answered by some worker that holds its expert.
 *
 * Attempts form a tree, whose root has every pair and goes to nobody. One is settled by its
 * worker's answer, or by all of its children, which share out its pairs. So to fail over and to
 * hedge are both to add children. */
#ifndef MU_CLIENT_ATTEMPTS_H
#define MU_CLIENT_ATTEMPTS_H

#include "client/peer.h"
#include "client/split.h"

/* Only attempts.c looks inside. */
typedef struct mu_attempt {
    struct mu_attempts *tree;
    struct mu_attempt *parent;
    mu_list sibling, children;
    size_t unsettled; /* of its children */

    mu_portion portion;
    mu_peer *peer;
    uint64_t work;
    mu_leg leg;
    bool in_flight;
    mu_time sent;
    mu_timer lateness;
} mu_attempt;

/* It lives inside its owner. Zero it, then set the first four fields, which are borrowed. */
typedef struct mu_attempts {
    mu_peers *peers;
    mu_routes *routes;
    mu_time deadline; /* for the workers to know; the owner keeps the timer */
    /* Every pair is answered, or some cannot be and nothing is in flight any more. `unanswered`
     * means that the cause was a broken link, and not a reply. It may clear the tree. */
    void (*ended)(struct mu_attempts *tree, mu_status status, bool unanswered);

    mu_split split;
    mu_traffic traffic;
    mu_attempt root;

    /* Of the root's child that was settled last. */
    mu_pb_timing timing;
    mu_time last_settled;
} mu_attempts;

/* Checks `request`, and sends nothing. Clear the tree after a failure too. */
MU_MUST_USE mu_status mu_attempts_begin(mu_attempts *tree, const mu_exec_request *request);

/* Sends every pair, or on failure none. `ended` then runs later, unless there are no pairs. After
 * a failure of either kind, this may be tried again. */
MU_MUST_USE mu_status mu_attempts_send(mu_attempts *tree);

/* Once every pair is answered. The caller owns the result's blob. */
MU_MUST_USE mu_status mu_attempts_merge(const mu_attempts *tree, mu_exec_tensor *out);

/* Stops waiting for the workers that have yet to answer, and adds their names to `late`. */
void mu_attempts_time_out(mu_attempts *tree, char *late, size_t size);

/* Calls off what is in flight. */
void mu_attempts_clear(mu_attempts *tree);

#endif
