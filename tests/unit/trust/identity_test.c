#include "support/testing.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "trust/identity.h"

TEST(any_scope_survives_its_uri) {
    static const char *const pieces[] = {"a", "/", "%", " ", "é", "%41", "?", "#", "rank", "日"};
    uint64_t seed = 1;
    for (int i = 0; i < 500; i++) {
        mu_identity identity = {.id = "c-1", .role = MU_PB_ROLE_CLIENT};
        identity.scope.kind = (mu_pb_scope_kind)(1 + test_random(&seed) % 3);
        for (uint64_t n = 1 + test_random(&seed) % 32; n > 0; n--)
            mu_text_append(identity.scope.name, MU_NAME_SIZE, "%s",
                           pieces[test_random(&seed) % MU_COUNT(pieces)]);
        identity.scope.has_rank = identity.scope.kind != MU_PB_SCOPE_KIND_MODEL && i % 2;
        identity.scope.rank = identity.scope.has_rank ? (uint32_t)test_random(&seed) : 0;
        mu_identity read;
        assert_ok(mu_identity_from_uri(mu_identity_to_uri(&identity).text, &read));
        assert_string_equal(read.id, "c-1");
        assert_int_equal(read.role, MU_PB_ROLE_CLIENT);
        assert_string_equal(mu_scope_describe(&read.scope).text,
                            mu_scope_describe(&identity.scope).text);
    }
}

TEST(the_longest_identity_fits_its_uri) {
    mu_identity identity = {
        .role = MU_PB_ROLE_COORDINATOR,
        .scope = {.kind = MU_PB_SCOPE_KIND_JOB, .has_rank = true, .rank = UINT32_MAX}};
    memset(identity.id, 'x', MU_ID_SIZE - 1);
    memset(identity.scope.name, '%', MU_NAME_SIZE - 1);
    mu_identity read;
    assert_ok(mu_identity_from_uri(mu_identity_to_uri(&identity).text, &read));
    assert_int_equal(read.scope.rank, UINT32_MAX);
}

TEST(a_malformed_uri_is_no_identity) {
    static const char *const uris[] = {
        "",
        "muster://",
        "muster://admin",
        "https://admin/a",
        "muster://root/a",
        "muster://worker/a.b",
        "muster://client/c/model",
        "muster://client/c/table/t",
        "muster://client/c/model/%",
        "muster://client/c/model/a%00b",
        "muster://client/c/model/a%0Ab",
        "muster://client/c/model/m/rank/1",
        "muster://client/c/job/j/rank/-1",
        "muster://client/c/job/j/rank/4294967296",
    };
    mu_identity identity;
    for (size_t i = 0; i < MU_COUNT(uris); i++)
        assert_fails(mu_identity_from_uri(uris[i], &identity), MU_UNAUTHENTICATED,
                     "not an identity");
}

TEST(a_scope_is_refused_unless_the_method_expects_one) {
    mu_identity client = {.id = "c-1", .role = MU_PB_ROLE_CLIENT};
    mu_access clients = {.roles = 1U << MU_PB_ROLE_CLIENT};
    assert_ok(mu_identity_check_access(&client, clients));
    assert_fails(mu_identity_check_access(&client, (mu_access){.roles = 1U << MU_PB_ROLE_ADMIN}),
                 MU_PERMISSION_DENIED, "needs the role admin, but c-1 has the role client");
    client.scope = (mu_scope){.kind = MU_PB_SCOPE_KIND_MODEL, .name = "m"};
    assert_fails(mu_identity_check_access(&client, clients), MU_PERMISSION_DENIED, "model 'm'");
    clients.scoped = true;
    assert_ok(mu_identity_check_access(&client, clients));
}

TEST(a_job_is_not_the_model_of_the_same_name) {
    mu_identity client = {.role = MU_PB_ROLE_CLIENT,
                          .scope = {.kind = MU_PB_SCOPE_KIND_MODEL, .name = "m"}};
    assert_ok(mu_identity_check_model(&client, "m"));
    assert_fails(mu_identity_check_model(&client, "m2"), MU_PERMISSION_DENIED, "confined");
    client.scope.kind = MU_PB_SCOPE_KIND_JOB;
    assert_fails(mu_identity_check_model(&client, "m"), MU_PERMISSION_DENIED, "job 'm'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_scope_survives_its_uri),
        cmocka_unit_test(the_longest_identity_fits_its_uri),
        cmocka_unit_test(a_malformed_uri_is_no_identity),
        cmocka_unit_test(a_scope_is_refused_unless_the_method_expects_one),
        cmocka_unit_test(a_job_is_not_the_model_of_the_same_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
