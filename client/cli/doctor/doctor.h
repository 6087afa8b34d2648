/* The parts of `muster doctor`. */
#ifndef MU_CLI_DOCTOR_DOCTOR_H
#define MU_CLI_DOCTOR_DOCTOR_H

#include "client/connection.h"
#include "rpc/json.h"

/* A layer of experts takes a millisecond or two, and each costs a round trip. */
#define MU_SLOW_ROUND_TRIP (5 * MU_MILLISECOND)

/* findings.c. `findings` is a JSON array. `check` is a word for scripts, such as "clock". */
MU_MUST_USE mu_status mu_doctor_note(json_t *findings, const char *check, const char *subject,
                                     const char *remedy, const char *format, ...) MU_PRINTF(5, 6);
void mu_doctor_print(const json_t *findings);

/* symptoms.c: what a status shows. It was asked for and came at these times of this machine's. */
typedef struct mu_examination {
    const mu_pb_status_reply *status;
    int64_t asked_ms, answered_ms;
    int64_t own_expiry; /* of this machine's certificate, or 0 */
} mu_examination;

MU_MUST_USE mu_status mu_doctor_read_status(const mu_examination *seen, json_t *findings);

/* probes.c: what calls from this machine show. */
MU_MUST_USE mu_status mu_doctor_probe(const mu_connection *connection,
                                      const mu_pb_status_reply *status, json_t *findings);

#endif
