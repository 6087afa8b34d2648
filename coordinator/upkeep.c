/* What a coordinator must keep fresh to run for months. */
#include "coordinator/coordinator.h"

#include <libgen.h>

#include "base/file.h"
#include "base/text.h"

static mu_status refresh_invitation(mu_coordinator *coordinator) {
    mu_credentials *invitation = &coordinator->invitation;
    if (invitation->identity.expires - mu_unix_now() > MU_DEFAULT_TOKEN_LIFETIME / 2 &&
        !mu_gate_is_revoked(coordinator->members.gate, invitation->identity.id))
        return MU_OK;
    MU_SCOPED(mu_free_drop) char *token = NULL;
    MU_TRY(mu_coordinator_invite_worker(coordinator, &token));
    mu_credentials_clear(invitation);
    return mu_credentials_from_token(token, invitation);
}

static mu_status refresh_join_file(mu_coordinator *coordinator) {
    const char *path = coordinator->options.join_file;
    if (!path)
        return MU_OK;
    MU_TRY(refresh_invitation(coordinator));
    MU_SCOPED(mu_free_drop) char *text = NULL;
    if (!mu_failed(mu_file_read_text(path, MU_MIB, &text)) &&
        mu_text_equal(text, coordinator->invitation.token))
        return MU_OK;
    mu_path copy;
    MU_TRY(mu_path_format(&copy, "%s", path));
    const char *folder = dirname(copy.text);
    MU_TRY(mu_folder_create(folder));
    return mu_file_replace(folder, mu_path_base(path), coordinator->invitation.token);
}

static mu_status tend(void *context) {
    mu_coordinator *coordinator = context;
    if (coordinator->options.tls_dir)
        return mu_keyring_reload(coordinator->issuer.keyring, coordinator->options.tls_dir);
    mu_status renewed = mu_issuer_renew(&coordinator->issuer, coordinator->admin.text);
    MU_TRY(refresh_join_file(coordinator));
    return renewed;
}

mu_status mu_upkeep_start(mu_coordinator *coordinator) {
    MU_TRY(mu_within(refresh_join_file(coordinator), "--join-file"));
    return mu_caretaker_create(coordinator->members.engine, tend, coordinator,
                               coordinator->options.log, &coordinator->caretaker);
}
