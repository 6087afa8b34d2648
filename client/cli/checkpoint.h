/* A checkpoint on this machine, for the commands that need no cluster to read one. */
#ifndef MU_CLI_CHECKPOINT_H
#define MU_CLI_CHECKPOINT_H

#include "tensor/checkpoint.h"

/* Whatever `path` leads to, or else ORG/NAME in the Hugging Face cache. */
MU_MUST_USE mu_status mu_open_local_checkpoint(const char *path, uint32_t quantize,
                                               mu_checkpoint **out);

#endif
