/* A manifest on the wire. */
#ifndef MU_CLIENT_MANIFEST_MESSAGE_H
#define MU_CLIENT_MANIFEST_MESSAGE_H

#include "base/status.h"
#include "messages.h"
#include "tensor/manifest.h"

/* mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_manifest_to_message(const mu_manifest *manifest, mu_pb_manifest **out);

/* Checks `message`, which may be NULL. The activation does not travel: only a worker needs it. */
MU_MUST_USE mu_status mu_manifest_from_message(const mu_pb_manifest *message, mu_manifest *out);

#endif
