/* What the daemons do with a model that they have opened. */
#ifndef MU_FUZZ_EXPERTS_H
#define MU_FUZZ_EXPERTS_H

#include "support/fuzz.h"
#include "tensor/checkpoint.h"

/* Opens `path` under the folder `root`, sends its manifest, and reads, packs and runs its first and
 * last experts. The caller closes `*out`, after a failure too. */
MU_MUST_USE mu_status serve_model(const char *root, const char *path, uint32_t quantize,
                                  mu_checkpoint **out);

#endif
