/* What the parts of `muster model` share. */
#ifndef MU_CLI_MODEL_MODEL_H
#define MU_CLI_MODEL_MODEL_H

#include "client/cli/command.h"

int mu_model_inspect_main(char **argv);
int mu_model_strip_main(char **argv);

MU_MUST_USE mu_status mu_print_shares(const mu_pb_model *model);

#endif
