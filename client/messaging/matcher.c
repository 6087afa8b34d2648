#include "client/messaging/matcher.h"

void mu_matcher_init(mu_matcher *matcher, uint64_t seed) {
    *matcher = (mu_matcher){.exact.seed = seed, .held.seed = seed};
    mu_list_init(&matcher->wild);
    mu_list_init(&matcher->haves);
}

void mu_matcher_clear(mu_matcher *matcher) {
    mu_index_clear(&matcher->exact);
    mu_index_clear(&matcher->held);
}

static bool is_exact(mu_pattern pattern) {
    return pattern.mask == UINT64_MAX;
}

static bool matches(mu_pattern pattern, mu_index_key message) {
    return ((pattern.tag ^ message.first) & pattern.mask) == 0 &&
           (pattern.source == MU_ANY_SOURCE || pattern.source == message.second);
}

static mu_want *find_exact(mu_matcher *matcher, uint64_t tag, uint64_t source) {
    mu_index_entry *found = mu_index_find(&matcher->exact, (mu_index_key){tag, source});
    return found ? MU_OWNER(found, mu_want, exact) : NULL;
}

static mu_want *earlier(mu_want *a, mu_want *b) {
    return !b || (a && a->number < b->number) ? a : b;
}

mu_want *mu_matcher_find_want(mu_matcher *matcher, uint64_t tag, uint64_t source) {
    mu_want *best = earlier(find_exact(matcher, tag, MU_ANY_SOURCE),
                            matcher->sourced ? find_exact(matcher, tag, source) : NULL);
    MU_LIST_EACH (at, &matcher->wild) {
        mu_want *want = MU_OWNER(at, mu_want, wild);
        if (earlier(best, want) == best)
            break;
        if (matches(want->pattern, (mu_index_key){tag, source}))
            return want;
    }
    return best;
}

mu_have *mu_matcher_find_have(mu_matcher *matcher, mu_pattern pattern) {
    if (is_exact(pattern)) {
        mu_index_entry *found =
            mu_index_find(&matcher->held, (mu_index_key){pattern.tag, pattern.source});
        if (!found)
            return NULL;
        return pattern.source == MU_ANY_SOURCE ? MU_OWNER(found, mu_have, by_tag)
                                               : MU_OWNER(found, mu_have, by_both);
    }
    MU_LIST_EACH (at, &matcher->haves)
        if (matches(pattern, MU_OWNER(at, mu_have, link)->by_both.key))
            return MU_OWNER(at, mu_have, link);
    return NULL;
}

void mu_matcher_add_want(mu_matcher *matcher, mu_want *want, mu_pattern pattern) {
    *want = (mu_want){.number = matcher->wanted++, .pattern = pattern};
    if (is_exact(pattern)) {
        mu_index_add(&matcher->exact, &want->exact, (mu_index_key){pattern.tag, pattern.source});
        matcher->sourced += pattern.source != MU_ANY_SOURCE;
    } else {
        mu_list_append(&matcher->wild, &want->wild);
    }
}

void mu_matcher_add_have(mu_matcher *matcher, mu_have *have, uint64_t tag, uint64_t source) {
    mu_list_append(&matcher->haves, &have->link);
    mu_index_add(&matcher->held, &have->by_tag, (mu_index_key){tag, MU_ANY_SOURCE});
    mu_index_add(&matcher->held, &have->by_both, (mu_index_key){tag, source});
}

void mu_matcher_remove_want(mu_matcher *matcher, mu_want *want) {
    matcher->sourced -=
        mu_list_is_linked(&want->exact.kin) && want->exact.key.second != MU_ANY_SOURCE;
    mu_index_remove(&matcher->exact, &want->exact);
    mu_list_remove(&want->wild);
}

void mu_matcher_remove_have(mu_matcher *matcher, mu_have *have) {
    mu_list_remove(&have->link);
    mu_index_remove(&matcher->held, &have->by_tag);
    mu_index_remove(&matcher->held, &have->by_both);
}
