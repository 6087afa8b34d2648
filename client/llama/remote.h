/* The model on the cluster, as one of llama.cpp's contexts uses it. */
#ifndef MU_CLIENT_LLAMA_REMOTE_H
#define MU_CLIENT_LLAMA_REMOTE_H

#include "base/memory.h"
#include "client/llama/mark.h"
#include "client/llama/pattern.h"

typedef struct mu_remote mu_remote;

/* Finds the cluster as mu_connect does. Fails unless the model there is the mark's. */
MU_MUST_USE mu_status mu_remote_open(const mu_llama_mark *mark, mu_remote **out);
void mu_remote_close(mu_remote *remote);
MU_DEFINE_DROP(mu_remote, mu_remote_close);

const mu_manifest *mu_remote_manifest(const mu_remote *remote);

/* Fills the layer's output, with one Exec. For one thread at a time. */
MU_MUST_USE mu_status mu_remote_compute(mu_remote *remote, const mu_llama_layer *layer);

#endif
