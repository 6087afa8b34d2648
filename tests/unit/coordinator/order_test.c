#include "support/testing.h"

#include "base/memory.h"
#include "coordinator/groups/order.h"

#define ON(node, ...)                                                                   \
    &MU_PB(group_member, .node_id = (node), .gpu_ids = (char *[]){"", __VA_ARGS__} + 1, \
           .n_gpu_ids = MU_COUNT(((char *[]){"", __VA_ARGS__})) - 1)

/* `expected` has a digit for each member: where it stood before. */
static void assert_order(mu_pb_group_member **members, const char *first, const char *expected) {
    char order[16] = "";
    size_t count = 0;
    for (; members[count]; count++)
        members[count]->key = (uint32_t)count;
    assert_ok(mu_order_by_node_and_gpu(members, count, first));
    for (size_t i = 0; i < count; i++)
        order[i] = (char)('0' + members[i]->key);
    assert_string_equal(order, expected);
}

#define MEMBERS(...) ((mu_pb_group_member *[]){__VA_ARGS__, NULL})

TEST(nodes_come_as_first_seen_but_for_the_named_one) {
    assert_order(MEMBERS(ON("z"), ON("a"), ON("m"), ON("z"), ON("a")), "", "03142");
    assert_order(MEMBERS(ON("z"), ON("a"), ON("m"), ON("z"), ON("a")), "m", "20314");
    assert_order(MEMBERS(ON("z"), ON("a"), ON("z")), "absent", "021");
}

TEST(within_a_node_the_lowest_gpu_decides_as_a_number_where_it_is_one) {
    assert_order(MEMBERS(ON("a", "10"), ON("a", "11", "2"), ON("a", "9"), ON("a", "9")), "",
                 "1230");
    assert_order(MEMBERS(ON("a", "GPU-b"), ON("a", "GPU-a"), ON("a", "7")), "", "210");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_come_as_first_seen_but_for_the_named_one),
        cmocka_unit_test(within_a_node_the_lowest_gpu_decides_as_a_number_where_it_is_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
