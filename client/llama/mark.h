/* What `muster llama` and the plugin agree on.
 *
 * llama.cpp will not load a model that lacks a tensor, and reads every tensor that it has. So it is
 * given a stand-in for each of the experts': of the right shape, in the smallest type, and all a
 * hole in a memory file but for a mark at its start. */
#ifndef MU_CLIENT_LLAMA_MARK_H
#define MU_CLIENT_LLAMA_MARK_H

#include "trust/identity.h"

/* Of the plugin's device and buffer type. */
#define MU_LLAMA_DEVICE "Muster"

#define MU_LLAMA_MAGIC "muster stand-in 1"

typedef struct mu_llama_mark {
    char magic[sizeof MU_LLAMA_MAGIC];
    char fingerprint[33];
    char model[MU_NAME_SIZE]; /* its name on the cluster */
    uint32_t tensors;         /* how many stand-ins there are */
} mu_llama_mark;

#endif
