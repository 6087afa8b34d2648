/* A run's settings: their defaults, their checks, and their form on the wire. */
#ifndef MU_COORDINATOR_TRAINING_SETTINGS_H
#define MU_COORDINATOR_TRAINING_SETTINGS_H

#include <muster/training.h>

#include "base/clock.h"
#include "rpc/control.h"

enum {
    MU_MAX_TRAINERS = 4096
};

/* Reads a caller's, fills in what follows from other fields, and checks them. `out` borrows. */
MU_MUST_USE mu_status mu_settings_resolve(const mu_run_settings *given, mu_run_settings *out);

/* Each result borrows from the argument. A field that a message leaves out takes its default. */
mu_run_settings mu_settings_from_message(const mu_pb_run_settings *message);
mu_pb_run_settings mu_settings_to_message(const mu_run_settings *settings);

#endif
