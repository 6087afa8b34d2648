/* Telling the workers of a revocation at once. One that misses this learns by its heartbeat. */
#ifndef MU_COORDINATOR_MEMBERS_CRIER_H
#define MU_COORDINATOR_MEMBERS_CRIER_H

#include "coordinator/members/members.h"

/* Stores `changes` and tells each serving worker that `id` is revoked, unless they are too many.
 * Answers `request` with a copy of `reply` once that is on the disk, and the workers have answered
 * or had about a second to hear. If this fails the request has not been answered. */
MU_MUST_USE mu_status mu_cry_revocation(const mu_members *members, const char *id,
                                        const mu_change *changes, size_t count, mu_request *request,
                                        const ProtobufCMessage *reply);

#endif
