/* A manifest on the wire. */
#ifndef MU_CLIENT_MANIFEST_MESSAGE_H
#define MU_CLIENT_MANIFEST_MESSAGE_H

#include "base/status.h"
#include "base/strings.h"
#include "messages.h"
#include "tensor/manifest.h"

/* mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_manifest_to_message(const mu_manifest *manifest, mu_pb_manifest **out);

/* Checks `message`, which may be NULL. Packing an expert checks the activation. */
MU_MUST_USE mu_status mu_manifest_from_message(const mu_pb_manifest *message, mu_manifest *out);

/* Reads the headers of a checkpoint under `roots`, and describes it. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_inspect(const mu_strings *roots, const mu_pb_inspect_request *wish,
                                 mu_pb_inspect_reply **out);

#endif
