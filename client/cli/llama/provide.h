/* Seeing to it that the cluster serves a GGUF's experts. */
#ifndef MU_CLI_LLAMA_PROVIDE_H
#define MU_CLI_LLAMA_PROVIDE_H

#include "client/cli/llama/view.h"
#include "client/connection.h"

typedef struct mu_provision {
    const char *name;    /* on the cluster; may be NULL */
    const char *experts; /* the whole model's path there; may be NULL */
    uint64_t replicas, workers;
    double timeout; /* for the workers */
} mu_provision;

/* Finds the model by its fingerprint, or loads it once there are workers, and waits until all of
 * its experts are live. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_provide_model(mu_connection *connection, const mu_view *view,
                                       const mu_provision *wish, mu_pb_model **out);

#endif
