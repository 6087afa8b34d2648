/* Which message goes to which receive. No I/O, no clock.
 *
 * A receive with a whole mask costs the same however many others wait. One with wildcards is
 * searched for, and searches, in order. */
#ifndef MU_CLIENT_MESSAGING_MATCHER_H
#define MU_CLIENT_MESSAGING_MATCHER_H

#include "base/index.h"

enum {
    MU_ANY_SOURCE = 0
};

typedef struct mu_pattern {
    uint64_t tag, mask, source;
} mu_pattern;

/* A receive that waits, and a message that does. Both live inside their owners. Zeroed is out. */
typedef struct mu_want {
    mu_index_entry exact;
    uint64_t number;
    mu_list wild;
    mu_pattern pattern;
} mu_want;

typedef struct mu_have {
    mu_list link;
    mu_index_entry by_tag, by_both;
} mu_have;

typedef struct mu_matcher {
    uint64_t wanted; /* so far */
    mu_index exact;
    mu_list wild;
    size_t sourced; /* of the exact ones, those that name a source */

    mu_list haves;
    mu_index held;
} mu_matcher;

void mu_matcher_init(mu_matcher *matcher, uint64_t seed);
void mu_matcher_clear(mu_matcher *matcher);

/* The earliest that matches, which stays where it is; or NULL. */
mu_want *mu_matcher_find_want(mu_matcher *matcher, uint64_t tag, uint64_t source);
mu_have *mu_matcher_find_have(mu_matcher *matcher, mu_pattern pattern);

void mu_matcher_add_want(mu_matcher *matcher, mu_want *want, mu_pattern pattern);
void mu_matcher_add_have(mu_matcher *matcher, mu_have *have, uint64_t tag, uint64_t source);

/* Both accept one that is out. */
void mu_matcher_remove_want(mu_matcher *matcher, mu_want *want);
void mu_matcher_remove_have(mu_matcher *matcher, mu_have *have);

#endif
