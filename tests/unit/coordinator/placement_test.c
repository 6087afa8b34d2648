#include "support/testing.h"

#include <string.h>

#include "coordinator/experts/placement.h"

enum {
    EXPERT_BYTES = 1000,
    MAX_WORKERS = 7,
    LAYERS = 5,
    MAX_EXPERTS = 24,
    MAX_PLACES = LAYERS * MAX_EXPERTS,
};

/* Its pointers lead into itself, so it is not to be copied. */
typedef struct world {
    mu_demand demand;
    uint64_t bytes[LAYERS];
    float traffic[MAX_PLACES];
    mu_candidate workers[MAX_WORKERS];
    size_t count;
    uint8_t copies[MAX_WORKERS][MAX_PLACES];
} world;

/* Equal workers with room to spare, each on a host of its own. */
static void begin(world *self, size_t count, uint32_t experts, uint32_t replicas) {
    *self =
        (world){.demand = {LAYERS, experts, self->bytes, replicas, self->traffic}, .count = count};
    for (size_t layer = 0; layer < LAYERS; layer++)
        self->bytes[layer] = EXPERT_BYTES;
    for (uint32_t i = 0; i < MAX_WORKERS; i++)
        self->workers[i] = (mu_candidate){MU_STANCE_OPEN, i, 1, 1 << 30, self->copies[i]};
}

static size_t places_of(const world *self) {
    return (size_t)LAYERS * self->demand.experts;
}

static size_t count_in(const world *self, size_t worker, uint8_t flag, size_t first, size_t end) {
    size_t count = 0;
    for (size_t place = first; place < end; place++)
        count += (self->copies[worker][place] & flag) != 0;
    return count;
}

static size_t planned_on(const world *self, size_t worker) {
    return count_in(self, worker, MU_COPY_PLANNED, 0, places_of(self));
}

static size_t copies_of(const world *self, size_t place, uint8_t flag) {
    size_t count = 0;
    for (size_t worker = 0; worker < self->count; worker++)
        count += (self->copies[worker][place] & flag) != 0;
    return count;
}

static size_t place(world *self) {
    mu_shortfall lack;
    assert_ok(mu_place(&self->demand, self->workers, self->count, &lack));
    return lack.copies;
}

/* Does what the plan says, and returns how many loads that took. */
static size_t carry_out(world *self) {
    size_t loads = 0;
    for (size_t worker = 0; worker < self->count; worker++) {
        for (uint8_t *flags = self->copies[worker]; flags < self->copies[worker] + MAX_PLACES;
             flags++) {
            loads += *flags && !(*flags & MU_COPY_HELD);
            *flags = *flags & MU_COPY_WANTED ? *flags | MU_COPY_HELD : 0;
        }
    }
    return loads;
}

static size_t settle(world *self) {
    assert_int_equal(place(self), 0);
    return carry_out(self);
}

static void assert_whole_and_fitting(const world *self) {
    for (size_t at = 0; at < places_of(self); at++)
        assert_int_equal(copies_of(self, at, MU_COPY_PLANNED),
                         self->bytes[at / self->demand.experts] ? self->demand.replicas : 0);
    for (size_t worker = 0; worker < self->count; worker++) {
        uint64_t bytes = 0;
        for (size_t at = 0; at < places_of(self); at++)
            bytes += self->copies[worker][at] & MU_COPY_WANTED
                         ? self->bytes[at / self->demand.experts]
                         : 0;
        assert_true(bytes <= self->workers[worker].memory);
    }
}

/* Returns whether the model can fit. */
static bool begin_at_random(world *self, uint64_t *seed) {
    uint32_t replicas = 1 + (uint32_t)(test_random(seed) % 3);
    begin(self, replicas + test_random(seed) % (MAX_WORKERS - 2),
          1 + (uint32_t)(test_random(seed) % 12), replicas);
    uint64_t experts = 0;
    uint64_t room = 0;
    for (size_t layer = 0; layer < LAYERS; layer++) {
        self->bytes[layer] = layer == 3 || test_random(seed) % 4 ? EXPERT_BYTES : 0;
        experts += self->bytes[layer] ? self->demand.experts : 0;
    }
    for (mu_candidate *worker = self->workers; worker < self->workers + self->count; worker++) {
        worker->speed = 1 + (double)(test_random(seed) % 64);
        worker->memory = test_random(seed) % 50000;
        worker->host = (uint32_t)(test_random(seed) % self->count);
        room += MU_MIN(worker->memory / EXPERT_BYTES, experts);
    }
    return room >= experts * replicas;
}

TEST(a_model_that_can_fit_gets_every_copy_and_overfills_nobody) {
    size_t placed = 0;
    world self;
    for (uint64_t seed = 0, round = 0; round < 3000; round++) {
        bool fits = begin_at_random(&self, &seed);
        assert_int_equal(place(&self) == 0, fits);
        if (fits)
            assert_whole_and_fitting(&self);
        placed += fits;
    }
    assert_in_range(placed, 1000, 2900);
}

TEST(after_any_changes_the_plans_come_to_rest) {
    world self;
    for (uint64_t seed = 0, round = 0; round < 1000; round++) {
        if (!begin_at_random(&self, &seed))
            continue;
        for (size_t change = 0; change < 6; change++) {
            size_t plans = 0;
            for (bool resting = false; !resting; plans++) {
                uint8_t before[MAX_WORKERS][MAX_PLACES];
                memcpy(before, self.copies, sizeof before);
                place(&self);
                assert_whole_and_fitting(&self);
                carry_out(&self);
                resting = memcmp(before, self.copies, sizeof before) == 0;
                assert_in_range(plans, 0, 12);
            }
            mu_candidate *worker = &self.workers[test_random(&seed) % self.count];
            worker->stance = change % 2 ? MU_STANCE_OPEN : (mu_stance)(test_random(&seed) % 4);
            worker->speed = 1 + (double)(test_random(&seed) % 64);
            for (size_t at = 0; at < places_of(&self); at++)
                self.traffic[at] = self.bytes[at / self.demand.experts]
                                       ? (float)(1 << test_random(&seed) % 10)
                                       : 0;
        }
    }
}

TEST(shares_of_every_layer_follow_the_speeds_until_memory_runs_out) {
    world self;
    begin(&self, 3, 20, 1);
    self.workers[1].speed = 3;
    self.workers[2].speed = 32;
    self.workers[2].memory = 20999;
    settle(&self);
    const size_t expected[] = {4, 12, 4};
    for (size_t worker = 0; worker < 3; worker++) {
        assert_int_equal(planned_on(&self, worker), LAYERS * expected[worker]);
        for (size_t first = 0; first < places_of(&self); first += 20)
            assert_in_range(count_in(&self, worker, MU_COPY_PLANNED, first, first + 20),
                            expected[worker] - 1, expected[worker] + 1);
    }
}

TEST(layers_of_unequal_sizes_overfill_nobody_and_waste_little) {
    world self;
    for (uint64_t first = 0; first < 12000; first += 100) {
        begin(&self, 2, 10, 1);
        memcpy(self.bytes, (uint64_t[LAYERS]){100, 900, 200}, sizeof self.bytes);
        self.workers[0].memory = first;
        self.workers[1].memory = 12900 - first;
        self.workers[1].speed = 9;
        settle(&self);
        assert_whole_and_fitting(&self);
    }
}

TEST(replicas_spread_over_hosts_once_there_are_enough) {
    world self;
    begin(&self, 3, 12, 2);
    self.workers[1].host = self.workers[2].host = 0;
    settle(&self);
    self.count = 4;
    assert_int_equal(settle(&self), 60);
    assert_int_equal(planned_on(&self, 3), 60);
    for (size_t worker = 0; worker < 3; worker++)
        assert_in_range(planned_on(&self, worker), 19, 21);
}

TEST(a_loss_a_join_and_a_drain_move_only_what_they_must) {
    for (uint32_t replicas = 1; replicas <= 2; replicas++) {
        world self;
        begin(&self, 4, 24, replicas);
        assert_int_equal(settle(&self), 120 * replicas);
        assert_int_equal(settle(&self), 0);
        self.count = 3;
        memset(self.copies[3], 0, MAX_PLACES);
        assert_int_equal(settle(&self), 30 * replicas);
        self.count = 5;
        assert_int_equal(settle(&self), 48 * replicas);
        for (size_t first = 0; first < places_of(&self); first += 24)
            assert_in_range(count_in(&self, 4, MU_COPY_PLANNED, first, first + 24), 4 * replicas,
                            6 * replicas);
        self.workers[0].stance = MU_STANCE_LEAVING;
        assert_int_equal(settle(&self), 24 * replicas);
        assert_int_equal(planned_on(&self, 0), 0);
    }
}

TEST(a_worker_that_returns_with_its_experts_loads_nothing) {
    world self;
    uint8_t kept[MAX_PLACES];
    begin(&self, 3, 24, 1);
    settle(&self);
    memcpy(kept, self.copies[2], sizeof kept);
    self.workers[2].stance = MU_STANCE_LEAVING;
    assert_int_equal(settle(&self), 40);
    memcpy(self.copies[2], kept, sizeof kept);
    self.workers[2].stance = MU_STANCE_OPEN;
    assert_int_equal(settle(&self), 0);
    assert_int_equal(planned_on(&self, 2), 40);
}

TEST(speed_moves_experts_only_when_it_changes_much) {
    world self;
    begin(&self, 3, 18, 1);
    settle(&self);
    self.workers[0].speed = 0.9;
    assert_int_equal(settle(&self), 0);
    self.workers[0].speed = 0.25;
    assert_int_equal(settle(&self), 20);
    assert_int_equal(planned_on(&self, 0), 10);
}

TEST(what_has_nowhere_to_go_stays_and_sole_copies_go_first) {
    world self;
    begin(&self, 4, 24, 2);
    settle(&self);
    self.workers[0].stance = self.workers[1].stance = MU_STANCE_LEAVING;
    size_t orphans = 0;
    for (size_t at = 0; at < places_of(&self); at++)
        orphans += self.copies[0][at] && self.copies[1][at];
    assert_true(orphans > 0);
    self.workers[2].memory = 60 * EXPERT_BYTES;
    self.workers[3].memory = (60 + orphans) * EXPERT_BYTES;
    assert_int_equal(place(&self), 120 - orphans);
    assert_whole_and_fitting(&self);
    for (size_t at = 0; at < places_of(&self); at++)
        assert_true((self.copies[2][at] | self.copies[3][at]) & MU_COPY_PLANNED);
}

TEST(busy_experts_have_extra_copies_while_there_is_memory_to_spare) {
    world self;
    begin(&self, 3, 12, 1);
    for (size_t at = 0; at < 24; at++)
        self.traffic[at] = at == 5 ? 600.0F : at == 17 ? 250.0F : 100.0F;
    self.traffic[30] = 300; /* in a layer with too few calls to tell */
    assert_int_equal(settle(&self), 60 + 3);
    assert_int_equal(copies_of(&self, 5, MU_COPY_EXTRA), 2);
    self.traffic[17] = 190;
    assert_int_equal(settle(&self), 0);
    assert_int_equal(copies_of(&self, 17, MU_COPY_EXTRA), 1);
    self.traffic[17] = 120;
    assert_int_equal(settle(&self), 0);
    assert_int_equal(copies_of(&self, 17, MU_COPY_WANTED), 1);

    self.workers[0].memory = self.workers[1].memory = 30 * EXPERT_BYTES;
    self.workers[2].stance = MU_STANCE_LEAVING;
    settle(&self);
    assert_whole_and_fitting(&self);
    assert_int_equal(copies_of(&self, 5, MU_COPY_WANTED), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_can_fit_gets_every_copy_and_overfills_nobody),
        cmocka_unit_test(after_any_changes_the_plans_come_to_rest),
        cmocka_unit_test(shares_of_every_layer_follow_the_speeds_until_memory_runs_out),
        cmocka_unit_test(layers_of_unequal_sizes_overfill_nobody_and_waste_little),
        cmocka_unit_test(replicas_spread_over_hosts_once_there_are_enough),
        cmocka_unit_test(a_loss_a_join_and_a_drain_move_only_what_they_must),
        cmocka_unit_test(a_worker_that_returns_with_its_experts_loads_nothing),
        cmocka_unit_test(speed_moves_experts_only_when_it_changes_much),
        cmocka_unit_test(what_has_nowhere_to_go_stays_and_sole_copies_go_first),
        cmocka_unit_test(busy_experts_have_extra_copies_while_there_is_memory_to_spare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
