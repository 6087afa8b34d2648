#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "storage/story.h"
#include "trust/authority.h"
#include "trust/credentials.h"
#include "trust/key.h"

enum {
    VERSIONS = 2
};

/* Each of another cluster, so that all four files differ. */
static mu_credentials logins[VERSIONS];

static mu_status make_login(const char *folder, unsigned version, mu_credentials *out) {
    MU_SCOPED(mu_authority_drop) mu_authority *authority = NULL;
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    mu_identity identity = {.id = "a", .role = MU_PB_ROLE_ADMIN, .expires = mu_unix_now() + 3600};
    MU_TRY(mu_folder_create(folder));
    MU_TRY(mu_authority_open(folder, &authority));
    MU_TRY(mu_text_format(&out->ca, "%s", mu_authority_certificate(authority)));
    MU_TRY(mu_key_generate(&out->key));
    MU_TRY(mu_key_public(out->key, &public_key));
    MU_TRY(mu_authority_issue(authority, &identity, public_key, NULL, &out->certificate));
    MU_TRY(mu_strings_format(&out->addresses, "%u", version));
    return mu_folder_remove(folder);
}

static int make_logins(void **state) {
    assert_int_equal(make_test_folder(state), 0);
    for (unsigned i = 0; i < VERSIONS; i++)
        assert_ok(make_login(test_path(state, "authority").text, i + 1, &logins[i]));
    return remove_test_folder(state);
}

static mu_status write_version(const char *root, unsigned version) {
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/muster/login", root));
    return mu_credentials_save(&logins[version - 1], folder.text);
}

static mu_status read_version(const char *root, unsigned *version) {
    mu_path folder;
    MU_SCOPED(mu_credentials_clear) mu_credentials found = {0};
    MU_TRY(mu_path_format(&folder, "%s/muster/login", root));
    if (!mu_credentials_exist(folder.text))
        return MU_OK;
    MU_TRY(mu_credentials_load(folder.text, &found));
    *version = found.addresses.count == 1 ? (unsigned)(*found.addresses.items[0] - '0') : 0;
    if (*version == 0 || !mu_credentials_share_cluster(&found, &logins[*version - 1]))
        return MU_ERROR(MU_DATA_LOSS, "the address is not that of the certificate's cluster");
    return MU_OK;
}

static const story a_login = {VERSIONS, write_version, .read = read_version};
TEST_STORY(a_login);

int main(void) {
    const struct CMUnitTest tests[] = {STORY_TESTS(a_login)};
    return cmocka_run_group_tests(tests, make_logins, NULL);
}
