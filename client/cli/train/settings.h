/* A flag for each of a run's settings. */
#ifndef MU_CLI_TRAIN_SETTINGS_H
#define MU_CLI_TRAIN_SETTINGS_H

#include "base/options.h"
#include "base/path.h"
#include "messages.h"

enum {
    MU_RUN_FLAGS = 37
};

typedef struct mu_flag_value {
    bool on;
    const char *text;
    mu_strings list;
    uint64_t count;
    double real;
} mu_flag_value;

/* Zeroed is empty. */
typedef struct mu_run_flags {
    mu_flag_value values[MU_RUN_FLAGS];
    mu_path checkpoint_dir;
} mu_run_flags;

/* Fills in options that point into `flags`. */
void mu_run_flags_offer(mu_run_flags *flags, mu_option out[static MU_RUN_FLAGS]);

/* Once those are parsed: sets the fields whose flags were given, which then borrow from `flags`. */
MU_MUST_USE mu_status mu_run_flags_read(mu_run_flags *flags, mu_pb_run_settings *settings);

/* Suits MU_SCOPED. */
void mu_run_flags_clear(mu_run_flags *flags);

#endif
