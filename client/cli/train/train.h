/* What the parts of `muster train` share. */
#ifndef MU_CLI_TRAIN_TRAIN_H
#define MU_CLI_TRAIN_TRAIN_H

#include "client/cli/command.h"

/* For a call that reads or writes a whole model. Keepalives notice a coordinator that has gone, so
 * this is a last resort. */
#define MU_TRAIN_LONG_CALL (24 * 3600 * MU_SECOND)

#define MU_OPTIONAL_NAME(variable) MU_OPERAND("[NAME]", variable), .optional_operands = 1

int mu_train_create_main(char **argv);
int mu_train_status_main(char **argv);

/* Of a name that may be NULL. */
static inline mu_status mu_train_check_name(const char *name) {
    return name ? mu_name_check(name) : MU_OK;
}

/* The run called `name`, with its trainers if the caller may see them; or the only run, if `name`
 * is NULL. mu_pb_drop frees `*out`, which has settings. */
MU_MUST_USE mu_status mu_train_find(mu_connection *connection, const char *name, mu_pb_run **out);

/* Sends a safetensors file, or the one in a checkpoint's folder. The caller frees `*upload`. */
MU_MUST_USE mu_status mu_train_upload(mu_connection *connection, const char *path, char **upload);

/* Fails for a run with no settings, which the functions below need. */
MU_MUST_USE mu_status mu_run_check(const mu_pb_run *run);

typedef struct mu_run_line {
    char text[1024];
} mu_run_line;

/* A run in one printable line, and in full. */
mu_run_line mu_run_summary(const mu_pb_run *run);
MU_MUST_USE mu_status mu_print_run(const mu_pb_run *run);

#endif
