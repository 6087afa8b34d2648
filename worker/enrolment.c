#include "worker/enrolment.h"

#include "base/backoff.h"
#include "base/text.h"
#include "client/connection.h"
#include "rpc/dial.h"

#define ENROLL_TIMEOUT (5 * MU_SECOND)

static mu_status check_role(const char *what, const mu_credentials *credentials) {
    if (credentials->identity.role != MU_PB_ROLE_WORKER)
        return MU_ERROR(MU_PERMISSION_DENIED,
                        "the %s has the role %s, and a worker needs the role worker: see 'muster "
                        "token create --role worker'",
                        what, mu_role_name(credentials->identity.role));
    return MU_OK;
}

static mu_status try_to_enroll(mu_engine *engine, mu_time patience, mu_credentials *credentials) {
    MU_SCOPED(mu_channel_drop) mu_channel *channel = NULL;
    MU_TRY(mu_dial_wait(engine, credentials, MU_DIAL_DIRECT, mu_now() + patience, &channel));
    return mu_enroll(channel, mu_now() + ENROLL_TIMEOUT, credentials);
}

static mu_status keep_trying(mu_engine *engine, const mu_log *log, mu_credentials *credentials) {
    bool has_timed_out = false;
    for (mu_backoff backoff = {0}; !mu_engine_is_stopped(engine);) {
        mu_status status = try_to_enroll(engine, mu_dial_patience(has_timed_out), credentials);
        has_timed_out |= status.code == MU_DEADLINE_EXCEEDED;
        if (mu_exit_status(status.code) != MU_EXIT_UNREACHABLE)
            return status;
        /* Waiting is pointless once the token is past use. */
        if (mu_unix_now() >= credentials->identity.expires)
            return mu_within(status, "the token expired at %s",
                             mu_format_date(credentials->identity.expires).text);
        mu_log_write(log, MU_LOG_WARNING, "%s; trying again", status.message);
        mu_time next = mu_backoff_next(&backoff, mu_now());
        while (mu_now() < next && !mu_engine_is_stopped(engine))
            mu_engine_step(engine, next);
    }
    return MU_ERROR(MU_CANCELLED, "stopped before joining");
}

static mu_status join(mu_engine *engine, const mu_worker_options *options, mu_credentials *out) {
    if (!mu_text_is_set(options->join))
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "this worker has not joined a cluster yet: give it --join TOKEN, from "
                        "'muster token create --role worker'");
    MU_TRY(mu_credentials_from_token(options->join, out));
    MU_TRY(check_role("token", out));
    MU_TRY(mu_credentials_redirect(out, options->coordinator));
    MU_TRY(keep_trying(engine, &options->log, out));
    return mu_credentials_save(out, options->state_dir);
}

/* A member needs no token, but one that is given must be for its cluster, and may know newer
 * addresses. */
static mu_status heed_token(const mu_worker_options *options, const char *folder,
                            mu_credentials *member) {
    MU_SCOPED(mu_credentials_clear) mu_credentials token = {0};
    mu_status read = mu_credentials_from_token(options->join, &token);
    /* Its file may well have been deleted once it had served. */
    if (mu_failed(read)) {
        mu_log_write(&options->log, MU_LOG_WARNING,
                     "ignoring --join, as this worker is a member already: %s", read.message);
        return MU_OK;
    }
    if (!mu_credentials_share_cluster(member, &token))
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "the token is for another cluster than the one that %s belongs to; to move "
                        "this worker, delete that folder or give another --state-dir",
                        folder);
    for (size_t i = 0; i < token.addresses.count; i++)
        MU_TRY(mu_strings_add_unique(&member->addresses, token.addresses.items[i]));
    return MU_OK;
}

mu_status mu_worker_enroll(mu_engine *engine, const mu_worker_options *options,
                           mu_credentials *out) {
    const char *folder = options->tls_dir ? options->tls_dir : options->state_dir;
    if (!options->tls_dir && !mu_credentials_exist(folder))
        return join(engine, options, out);
    MU_TRY(mu_credentials_load(folder, out));
    MU_TRY(check_role("certificate", out));
    if (mu_text_is_set(options->join))
        MU_TRY(heed_token(options, folder, out));
    MU_TRY(mu_credentials_redirect(out, options->coordinator));
    if (out->addresses.count == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "say where the coordinator is, with --coordinator HOST:PORT");
    return MU_OK;
}
