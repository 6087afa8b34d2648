#include "client/cli/doctor/doctor.h"

#include <math.h>

#include "base/text.h"

/* Certificates stand a day of this, but short-lived tokens and the order of logs do not. */
#define SKEW_SECONDS 5.0

#define EXPIRY_WARNING_SECONDS (7 * 86400)

static mu_status check_clock(const char *subject, double ahead, json_t *findings) {
    if (fabs(ahead) < SKEW_SECONDS)
        return MU_OK;
    return mu_doctor_note(
        findings, "clock", subject, "run 'timedatectl set-ntp true' on both machines",
        "its clock is %.0f s %s the coordinator's", fabs(ahead), ahead > 0 ? "ahead of" : "behind");
}

static mu_status check_release(const char *subject, const char *release, const char *coordinators,
                               json_t *findings) {
    if (mu_text_equal(release, coordinators))
        return MU_OK;
    return mu_doctor_note(findings, "version", subject,
                          "upgrade the older one; only adjacent releases are sure to work together",
                          "it runs Muster %s, and the coordinator %s", release, coordinators);
}

/* A short-lived one is no trouble until its renewal is well overdue. */
static mu_status check_expiry(const char *subject, int64_t expires,
                              const mu_pb_coordinator_info *coordinator, json_t *findings) {
    int64_t lifetime = coordinator->certificate_lifetime;
    int64_t warning =
        lifetime ? MU_MIN(lifetime / 4, EXPIRY_WARNING_SECONDS) : EXPIRY_WARNING_SECONDS;
    if (expires == 0 || expires - coordinator->unix_ms / 1000 > warning)
        return MU_OK;
    return mu_doctor_note(findings, "expiry", subject,
                          "if you supply the certificates, put a new one in its folder; Muster's "
                          "own are renewed halfway through --certificate-lifetime",
                          "its certificate expires at %s", mu_format_date(expires).text);
}

static bool is_away(const mu_pb_worker_info *worker) {
    return worker->state == MU_PB_WORKER_STATE_DEAD ||
           worker->state == MU_PB_WORKER_STATE_DISCONNECTED;
}

static mu_status check_presence(const mu_pb_worker_info *worker, json_t *findings) {
    if (*worker->problem)
        return mu_doctor_note(
            findings, "address", worker->id,
            "restart it with --advertise HOST:PORT, an address at which the others "
            "reach it, and open that port in its firewall",
            "it advertises %s, and %s", worker->address, worker->problem);
    if (is_away(worker))
        return mu_doctor_note(findings, "absent", worker->id,
                              "start it again, or if it is gone for good, run 'muster worker "
                              "remove --now' with its id",
                              "it is %s, and was last on %s at %s",
                              mu_enum_word(&mu_pb_worker_state_descriptor, (int)worker->state).text,
                              worker->host_name, worker->address);
    return MU_OK;
}

static mu_status check_worker(const mu_pb_coordinator_info *coordinator,
                              const mu_pb_worker_info *worker, json_t *findings) {
    MU_TRY(check_presence(worker, findings));
    if (is_away(worker))
        return MU_OK;
    MU_TRY(check_release(worker->id, worker->release, coordinator->release, findings));
    MU_TRY(check_clock(worker->id, (double)worker->clock_offset_ms / 1000, findings));
    MU_TRY(check_expiry(worker->id, worker->certificate_expires, coordinator, findings));
    mu_time round_trip = worker->usage ? worker->usage->round_trip_us * MU_MICROSECOND : 0;
    if (round_trip < MU_SLOW_ROUND_TRIP)
        return MU_OK;
    return mu_doctor_note(
        findings, "link", worker->id,
        "wire it to the coordinator's network, or keep experts off it with "
        "'muster worker drain'",
        "a round trip to the coordinator takes %.1f ms, for each layer of each token",
        mu_seconds(round_trip) * 1000);
}

static mu_status check_model(const mu_pb_model *model, json_t *findings) {
    if (model->state != MU_PB_MODEL_STATE_DEGRADED)
        return MU_OK;
    return mu_doctor_note(findings, "model", model->name,
                          *model->problem ? "bring workers back, add some, or raise their --memory"
                                          : "wait, as it is healing; 'muster status' shows how far",
                          "it lacks copies, and %u experts have none%s%s", model->missing,
                          *model->problem ? ": " : "", model->problem);
}

mu_status mu_doctor_read_status(const mu_examination *seen, json_t *findings) {
    const mu_pb_status_reply *status = seen->status;
    const mu_pb_coordinator_info *coordinator = status->coordinator;
    /* The least by which this machine's clock can be off, however long the call took. */
    int64_t nearest = MU_MIN(MU_MAX(coordinator->unix_ms, seen->asked_ms), seen->answered_ms);
    if (coordinator->unix_ms > 0)
        MU_TRY(
            check_clock("this machine", (double)(nearest - coordinator->unix_ms) / 1000, findings));
    MU_TRY(check_release("this machine", MU_VERSION, coordinator->release, findings));
    MU_TRY(
        check_expiry("the coordinator", coordinator->certificate_expires, coordinator, findings));
    MU_TRY(check_expiry("this machine", seen->own_expiry, coordinator, findings));
    for (size_t i = 0; i < status->n_workers; i++)
        MU_TRY(check_worker(coordinator, status->workers[i], findings));
    for (size_t i = 0; i < status->n_models; i++)
        MU_TRY(check_model(status->models[i], findings));
    return MU_OK;
}
