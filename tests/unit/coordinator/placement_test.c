#include "support/testing.h"

#include "coordinator/experts/placement.h"

enum {
    EXPERT_BYTES = 1000,
    MAX_WORKERS = 6,
    LAYERS = 5,
    MAX_EXPERTS = 12
};

static const uint64_t even_bytes[LAYERS] = {EXPERT_BYTES, EXPERT_BYTES, EXPERT_BYTES, EXPERT_BYTES,
                                            EXPERT_BYTES};
static const char *const ids[MAX_WORKERS] = {"0", "1", "2", "3", "4", "5"};

/* Adds a share to `copies`, checking it on the way. */
static void tally(const mu_pb_share *share, const mu_candidate *worker,
                  unsigned copies[LAYERS][MAX_EXPERTS]) {
    size_t total = 0;
    size_t fewest = SIZE_MAX;
    size_t most = 0;
    for (size_t i = 0; i < share->n_assignments; i++) {
        const mu_pb_layer_experts *held = share->assignments[i];
        for (size_t j = 0; j < held->n_experts; j++) {
            assert_true(j == 0 || held->experts[j] > held->experts[j - 1]);
            copies[held->layer][held->experts[j]]++;
        }
        total += held->n_experts;
        fewest = MU_MIN(fewest, held->n_experts);
        most = MU_MAX(most, held->n_experts);
    }
    assert_true(most - fewest <= 1);
    assert_int_equal(share->expert_count, total);
    assert_int_equal(share->bytes, total * EXPERT_BYTES);
    assert_true(share->bytes <= worker->free_bytes);
}

TEST(a_model_that_can_fit_gets_every_copy_and_overfills_nobody) {
    size_t placed = 0;
    for (uint64_t seed = 0, round = 0; round < 2000; round++) {
        mu_manifest manifest = {.layers = LAYERS,
                                .experts = 1 + (uint32_t)(test_random(&seed) % MAX_EXPERTS)};
        uint64_t experts = 0;
        for (uint32_t layer = 0; layer < LAYERS; layer++)
            experts += (manifest.sparse[layer] = layer == 3 || test_random(&seed) % 4)
                           ? manifest.experts
                           : 0;
        uint32_t replicas = 1 + (uint32_t)(test_random(&seed) % 3);
        size_t count = replicas + test_random(&seed) % (MAX_WORKERS - 2);
        mu_candidate workers[MAX_WORKERS];
        uint64_t room = 0;
        for (size_t i = 0; i < count; i++) {
            workers[i] = (mu_candidate){ids[i], "", 1 + (uint32_t)(test_random(&seed) % 64),
                                        test_random(&seed) % 50000};
            room += MU_MIN(workers[i].free_bytes / EXPERT_BYTES, experts);
        }
        MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
        mu_status status = mu_place(&manifest, even_bytes, replicas, workers, count, &shares);
        if (room < experts * replicas) {
            assert_fails(status, MU_RESOURCE_EXHAUSTED, "does not fit");
            continue;
        }
        assert_ok(status);
        placed++;
        unsigned copies[LAYERS][MAX_EXPERTS] = {{0}};
        for (size_t i = 0; i < shares.count; i++) {
            const mu_pb_share *share = ((mu_pb_share **)shares.items)[i];
            tally(share, &workers[share->worker_id[0] - '0'], copies);
        }
        for (uint32_t layer = 0; layer < LAYERS; layer++)
            for (uint32_t expert = 0; expert < manifest.experts; expert++)
                assert_int_equal(copies[layer][expert], manifest.sparse[layer] ? replicas : 0);
    }
    assert_in_range(placed, 500, 1900);
}

TEST(shares_follow_the_cores_until_memory_runs_out) {
    mu_manifest manifest = {.layers = 2, .experts = 50, .sparse = {true, true}};
    mu_candidate workers[] = {
        {"a", "", 2, UINT64_MAX}, {"b", "", 6, UINT64_MAX}, {"c", "", 64, 20999}};
    MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
    assert_ok(mu_place(&manifest, even_bytes, 1, workers, 3, &shares));
    mu_pb_share **placed = shares.items;
    assert_int_equal(placed[0]->expert_count, 20);
    assert_int_equal(placed[1]->expert_count, 60);
    assert_int_equal(placed[2]->expert_count, 20);
    assert_fails(mu_place(&manifest, even_bytes, 4, workers, 3, &shares), MU_FAILED_PRECONDITION,
                 "4 replicas");
}

TEST(layers_of_unequal_sizes_overfill_nobody_and_waste_little) {
    static const uint64_t bytes[] = {100, 900, 200};
    mu_manifest manifest = {.layers = 3, .experts = 10, .sparse = {true, true, true}};
    for (uint64_t first = 0; first < 12000; first += 100) {
        mu_candidate workers[] = {{"a", "", 1, first}, {"b", "", 9, 14400 - first}};
        MU_SCOPED(mu_messages_clear) mu_messages shares = {0};
        assert_ok(mu_place(&manifest, bytes, 1, workers, 2, &shares));
        uint64_t total = 0;
        for (size_t i = 0; i < shares.count; i++) {
            const mu_pb_share *share = ((mu_pb_share **)shares.items)[i];
            assert_true(share->bytes <= workers[share->worker_id[0] - 'a'].free_bytes);
            total += share->bytes;
        }
        assert_int_equal(total, 12000);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_can_fit_gets_every_copy_and_overfills_nobody),
        cmocka_unit_test(shares_follow_the_cores_until_memory_runs_out),
        cmocka_unit_test(layers_of_unequal_sizes_overfill_nobody_and_waste_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
