#include "support/testing.h"

#include "base/index.h"
#include "base/text.h"

enum {
    IDS = 50000
};

static mu_index_key key_of(size_t number) {
    char id[32] = "";
    mu_text_append(id, sizeof id, "w-%zx", number);
    return mu_index_key_of(id);
}

TEST(each_of_many_like_ids_finds_its_own_entry_until_that_is_removed) {
    static mu_index_entry entries[IDS];
    MU_SCOPED(mu_index_clear) mu_index index = {0};
    for (size_t i = 0; i < IDS; i++)
        mu_index_add(&index, &entries[i], key_of(i));
    for (size_t i = 0; i < IDS; i += 2)
        mu_index_remove(&index, &entries[i]);
    for (size_t i = 0; i < IDS; i++)
        assert_ptr_equal(mu_index_find(&index, key_of(i)), i % 2 ? &entries[i] : NULL);
}

TEST(entries_with_one_key_are_found_oldest_first) {
    mu_index_entry entries[3];
    MU_SCOPED(mu_index_clear) mu_index index = {0};
    for (size_t i = 0; i < MU_COUNT(entries); i++)
        mu_index_add(&index, &entries[i], key_of(7));
    mu_index_remove(&index, &entries[1]);
    assert_ptr_equal(mu_index_find(&index, key_of(7)), &entries[0]);
    mu_index_remove(&index, &entries[0]);
    assert_ptr_equal(mu_index_find(&index, key_of(7)), &entries[2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_of_many_like_ids_finds_its_own_entry_until_that_is_removed),
        cmocka_unit_test(entries_with_one_key_are_found_oldest_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
