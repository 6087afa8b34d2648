/* A layout, to and from the wire. */
#ifndef MU_CLIENT_TRAINING_LAYOUT_MESSAGE_H
#define MU_CLIENT_TRAINING_LAYOUT_MESSAGE_H

#include "rpc/control.h"
#include "tensor/layout.h"

/* Adds a mu_pb_tensor_spec for each slot. */
MU_MUST_USE mu_status mu_layout_to_messages(const mu_layout *layout, mu_messages *out);

/* Checks them too. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_layout_from_messages(mu_pb_tensor_spec *const *specs, size_t count,
                                              mu_layout *out);

#endif
