/* What a run tells its trainers in each round: the lines "[ROUND:]KEY=VALUE" of its settings. */
#ifndef MU_COORDINATOR_TRAINING_CONFIG_H
#define MU_COORDINATOR_TRAINING_CONFIG_H

#include <muster/training.h>

#include "rpc/control.h"

MU_MUST_USE mu_status mu_config_check(const mu_run_settings *settings);

/* Adds a mu_pb_config_entry for each key, from its latest line that has come into force, and one
 * for "server_round". A value is an integer, a real, true or false if it reads as one, and text
 * otherwise or inside double quotes. */
MU_MUST_USE mu_status mu_config_for_round(const mu_run_settings *settings, uint64_t round,
                                          mu_messages *out);

#endif
