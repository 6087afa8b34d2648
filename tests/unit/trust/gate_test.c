#include "support/testing.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "support/realm.h"
#include "trust/key.h"

#define CREDENTIALS MU_SCOPED(mu_credentials_clear) mu_credentials
#define REALM MU_SCOPED(realm_close) realm

TEST(a_certificate_is_admitted_until_it_expires_or_is_revoked) {
    REALM trust = realm_open(state, "a");
    CREDENTIALS worker = realm_certificate(&trust, "w-1", MU_PB_ROLE_WORKER);
    int64_t late = worker.identity.expires + 1;
    mu_identity who;
    assert_fails(mu_gate_admit_certificate(trust.gate, worker.certificate, late, &who),
                 MU_UNAUTHENTICATED, "expired at");
    assert_ok(mu_gate_admit_certificate(trust.gate, worker.certificate, mu_unix_now(), &who));
    assert_string_equal(who.id, "w-1");
    assert_int_equal(who.role, MU_PB_ROLE_WORKER);
    /* From here on the answer comes from the cache. */
    assert_fails(mu_gate_admit_certificate(trust.gate, worker.certificate, late, &who),
                 MU_UNAUTHENTICATED, "expired at");
    assert_ok(mu_gate_revoke(trust.gate, "w-1"));
    assert_fails(mu_gate_admit_certificate(trust.gate, worker.certificate, mu_unix_now(), &who),
                 MU_UNAUTHENTICATED, "revoked");
}

TEST(each_of_many_certificates_is_verified_only_once) {
    enum {
        MEMBERS = 500,
        LONG_AGO = 1
    };
    REALM trust = realm_open(state, "a");
    mu_credentials members[MEMBERS];
    mu_identity who;
    for (size_t i = 0; i < MEMBERS; i++) {
        members[i] = realm_certificate(&trust, "w-1", MU_PB_ROLE_WORKER);
        /* No certificate was valid then, which only verifying it can show. */
        if (i == 0)
            assert_fails(
                mu_gate_admit_certificate(trust.gate, members->certificate, LONG_AGO, &who),
                MU_UNAUTHENTICATED, "not valid until");
        assert_ok(
            mu_gate_admit_certificate(trust.gate, members[i].certificate, mu_unix_now(), &who));
    }
    for (size_t i = 0; i < MEMBERS; i++) {
        assert_ok(mu_gate_admit_certificate(trust.gate, members[i].certificate, LONG_AGO, &who));
        mu_credentials_clear(&members[i]);
    }
}

TEST(another_clusters_credentials_are_refused) {
    REALM ours = realm_open(state, "a");
    REALM theirs = realm_open(state, "b");
    CREDENTIALS admin = realm_certificate(&theirs, "a-1", MU_PB_ROLE_ADMIN);
    CREDENTIALS token = realm_token(&theirs, "t-1", MU_PB_ROLE_ADMIN);
    MU_SCOPED(mu_free_drop) char *with_root = NULL;
    assert_ok(mu_text_format(&with_root, "%s%s", admin.certificate, admin.ca));
    mu_identity who;
    assert_fails(mu_gate_admit_certificate(ours.gate, admin.certificate, mu_unix_now(), &who),
                 MU_UNAUTHENTICATED, "does not vouch");
    assert_fails(mu_gate_admit_certificate(ours.gate, with_root, mu_unix_now(), &who),
                 MU_UNAUTHENTICATED, "does not vouch");
    assert_fails(mu_gate_admit_token(ours.gate, token.token, mu_unix_now(), &who),
                 MU_UNAUTHENTICATED, "another cluster");
}

TEST(the_keys_are_the_same_after_a_restart) {
    realm first = realm_open(state, "a");
    CREDENTIALS admin = realm_certificate(&first, "a-1", MU_PB_ROLE_ADMIN);
    CREDENTIALS token = realm_token(&first, "t-1", MU_PB_ROLE_CLIENT);
    realm_close(&first);
    REALM second = realm_open(state, "a");
    mu_identity who;
    assert_ok(mu_gate_admit_certificate(second.gate, admin.certificate, mu_unix_now(), &who));
    assert_ok(mu_gate_admit_token(second.gate, token.token, mu_unix_now(), &who));
}

TEST(no_change_to_a_token_gives_another_identity) {
    REALM trust = realm_open(state, "a");
    CREDENTIALS token = realm_token(&trust, "t-1", MU_PB_ROLE_CLIENT);
    uint64_t seed = 7;
    size_t refused = 0;
    for (int i = 0; i < 1500; i++) {
        char text[MU_MAX_TOKEN_BYTES];
        MU_SET_TEXT(text, token.token);
        text[test_random(&seed) % 200] = (char)test_random(&seed);
        mu_identity who;
        mu_status status = mu_gate_admit_token(trust.gate, text, mu_unix_now(), &who);
        if (mu_failed(status)) {
            assert_int_equal(status.code, MU_UNAUTHENTICATED);
            refused++;
            continue;
        }
        assert_string_equal(who.id, "t-1");
        assert_int_equal(who.role, MU_PB_ROLE_CLIENT);
        assert_int_equal(who.expires, token.identity.expires);
    }
    assert_true(refused > 1200);
}

TEST(a_token_with_an_impossible_id_role_or_address_is_damaged) {
    static const struct {
        const char *id;
        int role;
        char *address;
    } cases[] = {
        {"t\v", MU_PB_ROLE_CLIENT, "a:1"},
        {"", MU_PB_ROLE_CLIENT, "a:1"},
        {"t-1", 0, "a:1"},
        {"t-1", 32 + MU_PB_ROLE_ADMIN, "a:1"}, /* as a shift, it would be an admin's bit */
        {"t-1", MU_PB_ROLE_CLIENT, "a:1\n\x1B[2J"},
    };
    REALM trust = realm_open(state, "a");
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_identity who = realm_identity(cases[i].id, (mu_role)cases[i].role);
        mu_strings addresses = {.items = (char *[]){cases[i].address}, .count = 1};
        MU_SCOPED(mu_free_drop) char *token = NULL;
        CREDENTIALS held = {0};
        assert_ok(mu_token_sign(trust.signer, &who, &addresses,
                                mu_authority_certificate(trust.authority), &token));
        assert_fails(mu_credentials_from_token(token, &held), MU_UNAUTHENTICATED, "damaged");
        /* A server does not look at the addresses. */
        if (mu_text_is_printable(cases[i].address))
            assert_fails(mu_gate_admit_token(trust.gate, token, mu_unix_now(), &who),
                         MU_UNAUTHENTICATED, "damaged");
    }
}

TEST(a_gate_that_is_not_open_admits_only_the_coordinator) {
    REALM trust = realm_open(state, "a");
    CREDENTIALS coordinator = realm_certificate(&trust, "coordinator", MU_PB_ROLE_COORDINATOR);
    CREDENTIALS admin = realm_certificate(&trust, "a-1", MU_PB_ROLE_ADMIN);
    MU_SCOPED(mu_gate_drop) mu_gate *gate = NULL;
    assert_ok(mu_gate_create(admin.ca, &gate));
    mu_identity who;
    assert_ok(mu_gate_admit_certificate(gate, coordinator.certificate, mu_unix_now(), &who));
    assert_fails(mu_gate_admit_certificate(gate, admin.certificate, mu_unix_now(), &who),
                 MU_UNAVAILABLE, "not heard");
}

TEST(revocations_are_found_in_whatever_order_they_came) {
    REALM trust = realm_open(state, "a");
    uint64_t seed = 3;
    bool revoked[100] = {false};
    char id[8];
    for (int i = 0; i < 80; i++) {
        unsigned number = (unsigned)(test_random(&seed) % MU_COUNT(revoked));
        snprintf(id, sizeof id, "%u", number);
        revoked[number] = true;
        assert_ok(mu_gate_revoke(trust.gate, id));
    }
    for (unsigned number = 0; number < MU_COUNT(revoked); number++) {
        snprintf(id, sizeof id, "%u", number);
        assert_int_equal(mu_gate_is_revoked(trust.gate, id), revoked[number]);
    }
}

TEST(no_address_can_claim_a_members_name) {
    static char *const hosts[] = {MU_COORDINATOR_NAME, "Coordinator.MUSTER.internal.", "*.internal",
                                  "a,DNS:b"};
    REALM trust = realm_open(state, "a");
    CREDENTIALS worker = realm_certificate(&trust, "w-1", MU_PB_ROLE_WORKER);
    MU_SCOPED(mu_free_drop) char *key = NULL;
    assert_ok(mu_key_public(worker.key, &key));
    for (size_t i = 0; i < MU_COUNT(hosts); i++) {
        char *certificate = NULL;
        mu_strings names = {.items = (char **)&hosts[i], .count = 1};
        assert_fails(
            mu_authority_issue(trust.authority, &worker.identity, key, &names, &certificate),
            MU_INVALID_ARGUMENT, hosts[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(a_certificate_is_admitted_until_it_expires_or_is_revoked),
        folder_test(each_of_many_certificates_is_verified_only_once),
        folder_test(another_clusters_credentials_are_refused),
        folder_test(the_keys_are_the_same_after_a_restart),
        folder_test(no_change_to_a_token_gives_another_identity),
        folder_test(a_token_with_an_impossible_id_role_or_address_is_damaged),
        folder_test(a_gate_that_is_not_open_admits_only_the_coordinator),
        folder_test(revocations_are_found_in_whatever_order_they_came),
        folder_test(no_address_can_claim_a_members_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
