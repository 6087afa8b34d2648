#include "support/testing.h"

#include "client/messaging/matcher.h"

enum {
    MOST = 300,
    STEPS = 4000,
    SEEDS = 40
};

/* A receive or a message. The model is an array of each, in order, searched from the start. */
typedef struct entry {
    mu_want want;
    mu_have have;
    mu_pattern pattern;
} entry;

typedef struct queue {
    entry *entries[MOST];
    size_t count;
} queue;

typedef struct trial {
    uint64_t seed, tags;
    mu_matcher matcher;
    queue receives, messages;
    size_t matches;
} trial;

static bool fits(mu_pattern receive, mu_pattern message) {
    return (receive.tag & receive.mask) == (message.tag & receive.mask) &&
           (!receive.source || receive.source == message.source);
}

static void discard(trial *self, queue *from, size_t index) {
    mu_matcher_remove_want(&self->matcher, &from->entries[index]->want);
    mu_matcher_remove_have(&self->matcher, &from->entries[index]->have);
    free(from->entries[index]);
    for (from->count--; index < from->count; index++)
        from->entries[index] = from->entries[index + 1];
}

static entry *append(queue *to, mu_pattern pattern) {
    entry *added = NULL;
    assert_ok(MU_NEW(added));
    added->pattern = pattern;
    return to->entries[to->count++] = added;
}

static uint64_t pick(trial *self, uint64_t choices) {
    return test_random(&self->seed) % choices;
}

static uint64_t pick_tag(trial *self) {
    return pick(self, self->tags) | pick(self, 2) << 63;
}

static void arrive(trial *self) {
    mu_pattern message = {pick_tag(self), .source = 1 + pick(self, 3)};
    size_t at = 0;
    while (at < self->receives.count && !fits(self->receives.entries[at]->pattern, message))
        at++;
    bool found = at < self->receives.count;
    assert_ptr_equal(mu_matcher_find_want(&self->matcher, message.tag, message.source),
                     found ? &self->receives.entries[at]->want : NULL);
    self->matches += found;
    if (found)
        discard(self, &self->receives, at);
    else if (self->messages.count < MOST)
        mu_matcher_add_have(&self->matcher, &append(&self->messages, message)->have, message.tag,
                            message.source);
}

static void receive(trial *self, bool only_probes) {
    static const uint64_t masks[] = {0, 1, 6, UINT64_MAX >> 1, ~UINT64_C(1)};
    mu_pattern wanted = {pick_tag(self),
                         pick(self, 4) ? UINT64_MAX : masks[pick(self, MU_COUNT(masks))],
                         pick(self, 4)};
    size_t at = 0;
    while (at < self->messages.count && !fits(wanted, self->messages.entries[at]->pattern))
        at++;
    bool found = at < self->messages.count;
    assert_ptr_equal(mu_matcher_find_have(&self->matcher, wanted),
                     found ? &self->messages.entries[at]->have : NULL);
    if (only_probes)
        return;
    self->matches += found;
    if (found)
        discard(self, &self->messages, at);
    else if (self->receives.count < MOST)
        mu_matcher_add_want(&self->matcher, &append(&self->receives, wanted)->want, wanted);
}

TEST(matching_agrees_with_two_plain_lists) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        trial self = {seed, .tags = UINT64_C(2) << seed % 8};
        mu_matcher_init(&self.matcher, seed);
        for (int step = 0; step < STEPS; step++) {
            /* Messages and receives take turns to be ahead. */
            uint64_t choice = pick(&self, 10);
            queue *cancelled = pick(&self, 2) ? &self.receives : &self.messages;
            if (choice == 0 && cancelled->count > 0)
                discard(&self, cancelled, pick(&self, cancelled->count));
            else if (choice < (step / 500 % 2 ? 8 : 3))
                arrive(&self);
            else
                receive(&self, choice == 9);
        }
        assert_true(self.matches > STEPS / 10);
        while (self.receives.count > 0)
            discard(&self, &self.receives, 0);
        while (self.messages.count > 0)
            discard(&self, &self.messages, 0);
        assert_int_equal(self.matcher.exact.keys + self.matcher.held.keys + self.matcher.sourced,
                         0);
        mu_matcher_clear(&self.matcher);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matching_agrees_with_two_plain_lists),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
