#include "client/cli/doctor/doctor.h"

#include "base/process.h"
#include "client/cli/command.h"

#define PROGRAM "muster doctor"

static const char *remedy_for(mu_code code) {
    switch (mu_exit_status(code)) {
    case MU_EXIT_UNREACHABLE:
        return "check that muster-coordinator is running and that a firewall lets its port "
               "through; if it has another address from here, give that as --address";
    case MU_EXIT_NOT_ALLOWED:
        return "check this machine's clock, and then run 'muster login' with a new admin's or "
               "client's token";
    default:
        return "check --address, --credentials and --token, and their variables";
    }
}

/* Fails only if there was no status to be had. */
static mu_status examine(const mu_connect_options *cluster, json_t *findings, size_t *workers) {
    MU_SCOPED(mu_connection_close) mu_connection connection = {0};
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_open(cluster, &connection));
    int64_t asked_ms = mu_unix_now_ms();
    MU_TRY(mu_connection_status(&connection, &status));
    if (!status->coordinator)
        return MU_ERROR(MU_DATA_LOSS, "the coordinator said nothing of itself");
    *workers = status->n_workers;
    const mu_credentials *own = &connection.credentials;
    mu_examination seen = {status, asked_ms, mu_unix_now_ms(),
                           own->certificate ? own->identity.expires : 0};
    MU_TRY(mu_doctor_read_status(&seen, findings));
    return mu_doctor_probe(&connection, status, findings);
}

static mu_status consult(const mu_connect_options *cluster, bool json) {
    MU_SCOPED(json_t_drop) json_t *findings = json_array();
    MU_TRY(mu_allocated(findings));
    size_t workers = 0;
    mu_status examined = examine(cluster, findings, &workers);
    if (mu_failed(examined))
        MU_TRY(mu_doctor_note(findings, "connection", "this machine", remedy_for(examined.code),
                              "%s", examined.message));
    size_t count = json_array_size(findings);
    if (json)
        MU_TRY(mu_json_print(json_pack("{s:O}", "findings", findings)));
    else if (count > 0)
        mu_doctor_print(findings);
    else
        printf("Found no trouble with the coordinator or its %zu worker%s.\n", workers,
               workers == 1 ? "" : "s");
    if (count == 0)
        return MU_OK;
    return MU_ERROR(mu_failed(examined) ? examined.code : MU_FAILED_PRECONDITION,
                    "found %zu trouble%s", count, count == 1 ? "" : "s");
}

int mu_doctor_main(char **argv) {
    bool json = false;
    const mu_option flags[] = {MU_JSON_OPTION(&json)};
    mu_command_line line = {
        .name = PROGRAM,
        .summary =
            "Looks for workers that cannot be reached or are away, names missing from "
            "certificates, certificates near their end, clock skew, slow links, mixed "
            "versions and models that lack copies, and says how to mend each. It calls every "
            "worker, so run it where the model's host runs. Fails if it finds anything.",
        MU_FLAGS(flags),
    };
    mu_connect_options cluster;
    int exit_status = 0;
    if (!mu_command_parse(line, argv, &cluster, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, consult(&cluster, json));
}
