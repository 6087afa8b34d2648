#include "support/testing.h"

#include "base/text.h"
#include "coordinator/groups/shortfall.h"

#define PACK MU_PB_PLACEMENT_PACK
#define SPREAD MU_PB_PLACEMENT_SPREAD

static mu_resources amounts(double cpus, double gpus) {
    mu_resources resources = {0};
    assert_ok(mu_resources_set(&resources, MU_CPU, cpus));
    assert_ok(mu_resources_set(&resources, MU_GPU, gpus));
    return resources;
}

static void admit(mu_pool *pool, char name, double cpus, size_t gpus, bool closed) {
    mu_resources total = amounts(cpus, (double)gpus);
    mu_resource_messages messages;
    mu_pb_run_offer offer = MU_PB(run_offer, .n_resources = total.count,
                                  .resources = mu_resources_to_messages(&total, &messages),
                                  .n_gpu_ids = gpus, .gpu_ids = (char *[]){"0", "1", "2", "3"});
    assert_ok(
        mu_pool_admit(pool, (char[]){name, 0}, &MU_PB(hello_request, .offer = &offer), closed));
}

static mu_claim *claim(mu_pool *pool, size_t slots, mu_resources shape, mu_pb_placement placement) {
    mu_claim *made = NULL;
    assert_ok(mu_claim_create(pool, "c", &shape, placement, &made));
    assert_ok(mu_claim_grow(made, slots));
    mu_pool_grant(pool, 0);
    return made;
}

/* A letter for each slot: its worker's name, or a dash. */
#define assert_on(claim, expected) assert_string_equal(whereabouts(claim).text, expected)

static mu_list_text whereabouts(const mu_claim *claim) {
    mu_list_text out = {""};
    MU_LIST_EACH (at, &claim->slots) {
        const mu_node *node = MU_OWNER(at, mu_claim_slot, link)->node;
        mu_text_append(out.text, sizeof out.text, "%s", node ? node->id : "-");
    }
    return out;
}

#define POOL(name)                         \
    MU_SCOPED(mu_pool_clear) mu_pool name; \
    mu_pool_init(&(name))
#define CLAIM MU_SCOPED(mu_claim_drop) mu_claim *

TEST(pack_takes_the_snuggest_worker_and_spread_takes_them_in_turn) {
    POOL(pool);
    admit(&pool, 'a', 8, 0, false);
    admit(&pool, 'b', 3, 0, false);
    admit(&pool, 'c', 2, 0, false);
    CLAIM snug = claim(&pool, 3, amounts(1, 0), PACK);
    assert_on(snug, "bbb");
    mu_claim_drop(&snug);
    CLAIM large = claim(&pool, 10, amounts(1, 0), PACK);
    assert_on(large, "aaaaaaaacc");
    mu_claim_drop(&large);
    CLAIM spread = claim(&pool, 9, amounts(1, 0), SPREAD);
    assert_on(spread, "abcabcaba");
}

TEST(a_claim_gets_all_or_none_and_holds_up_no_other) {
    POOL(pool);
    admit(&pool, 'a', 3, 0, false);
    admit(&pool, 'b', 9, 0, true);
    CLAIM large = claim(&pool, 4, amounts(1, 0), PACK);
    CLAIM small = claim(&pool, 1, amounts(1, 0), PACK);
    assert_on(large, "----");
    assert_on(small, "a");
    assert_string_equal(mu_claim_shortfall_of(&pool, large, 0).text,
                        "4 slots of 1 CPU, 0 GPU wanted, with room for 2; short of 2 CPU; 1 worker "
                        "is paused, draining or out of reach");
    admit(&pool, 'b', 9, 0, false);
    mu_pool_grant(&pool, 0);
    assert_on(large, "bbbb");
}

TEST(shares_fill_one_gpu_first_and_thirds_add_up) {
    POOL(pool);
    admit(&pool, 'a', 1, 3, false);
    CLAIM shares = claim(&pool, 3, amounts(1.0 / 3, 1.0 / 3), PACK);
    CLAIM whole = claim(&pool, 1, amounts(0, 2), PACK);
    for (int i = 0; i < 3; i++)
        assert_int_equal(mu_claim_take(shares, 0)->gpus, 1);
    assert_int_equal(mu_claim_take(whole, 0)->gpus, 6);
}

TEST(a_reservation_finds_a_lost_slot_again_once_its_member_has_gone) {
    POOL(pool);
    admit(&pool, 'a', 2, 0, false);
    admit(&pool, 'b', 2, 0, false);
    CLAIM kept = claim(&pool, 2, amounts(1, 0), SPREAD);
    kept->kept = true;
    mu_claim_slot *slot = mu_claim_take(kept, 0);
    mu_pool_withdraw(&pool, "a");
    mu_pool_grant(&pool, 0);
    assert_on(kept, "-b");
    mu_claim_give_back(kept, slot);
    mu_pool_grant(&pool, 0);
    assert_on(kept, "bb");
}

static void assert_books_balance(const mu_pool *pool, const mu_node *node) {
    uint64_t cpus = 0;
    uint64_t gpus[4] = {0};
    MU_LIST_EACH (link, &pool->claims) {
        const mu_claim *held = MU_OWNER(link, mu_claim, link);
        uint64_t wanted = mu_resources_units(&held->shape, MU_GPU);
        MU_LIST_EACH (at, &held->slots) {
            const mu_claim_slot *slot = MU_OWNER(at, mu_claim_slot, link);
            if (slot->node != node)
                continue;
            cpus += mu_resources_units(&held->shape, MU_CPU);
            assert_int_equal(__builtin_popcountll(slot->gpus), (wanted + MU_ONE - 1) / MU_ONE);
            for (size_t i = 0; i < MU_COUNT(gpus); i++)
                gpus[i] += (slot->gpus >> i & 1) * MU_MIN(wanted, MU_ONE);
        }
    }
    uint64_t total = mu_resources_units(&node->total, MU_CPU);
    assert_true(cpus <= total);
    assert_int_equal(mu_resources_units(&node->free, MU_CPU), total - cpus);
    for (size_t i = 0; i < MU_COUNT(gpus); i++)
        assert_true(gpus[i] <= (i < node->hello->offer->n_gpu_ids ? MU_ONE : 0));
}

TEST(no_worker_is_ever_overbooked_and_no_claim_waits_with_room_for_it) {
    static const double sizes[] = {0, 0.25, 0.7, 1, 2};
    POOL(pool);
    mu_claim *claims[8] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 5000; step++) {
        uint64_t dice = test_random(&seed);
        char name = (char)('a' + dice / 8 % 4);
        mu_claim **chosen = &claims[dice / 32 % MU_COUNT(claims)];
        if (dice % 8 == 0)
            mu_pool_withdraw(&pool, (char[]){name, 0});
        else if (dice % 8 < 3)
            admit(&pool, name, (double)(dice / 256 % 9), dice / 4096 % 5, false);
        else if (*chosen)
            mu_claim_drop(chosen);
        else
            *chosen = claim(&pool, 1 + dice / 256 % 5,
                            amounts(sizes[dice / 4096 % 5], sizes[dice / 65536 % 5]),
                            dice % 2 ? PACK : SPREAD);
        mu_pool_grant(&pool, 0);
        MU_LIST_EACH (at, &pool.nodes)
            assert_books_balance(&pool, MU_OWNER(at, mu_node, link));
        for (size_t i = 0; i < MU_COUNT(claims); i++)
            if (claims[i] && mu_claim_count(claims[i], 0).awaited > 0)
                assert_true(mu_claim_shortfall_of(&pool, claims[i], 0).lacking > 0);
    }
    for (size_t i = 0; i < MU_COUNT(claims); i++)
        mu_claim_drop(&claims[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pack_takes_the_snuggest_worker_and_spread_takes_them_in_turn),
        cmocka_unit_test(a_claim_gets_all_or_none_and_holds_up_no_other),
        cmocka_unit_test(shares_fill_one_gpu_first_and_thirds_add_up),
        cmocka_unit_test(a_reservation_finds_a_lost_slot_again_once_its_member_has_gone),
        cmocka_unit_test(no_worker_is_ever_overbooked_and_no_claim_waits_with_room_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
