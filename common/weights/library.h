/* Lends experts' weights to workers that have no copy of a checkpoint. Both daemons have one. It
 * lives on the bulk engine, and reads the disk on threads of its own. */
#ifndef MU_WEIGHTS_LIBRARY_H
#define MU_WEIGHTS_LIBRARY_H

#include "base/strings.h"
#include "rpc/runner.h"
#include "rpc/server.h"

/* The most that one ReadExpert carries. */
#define MU_LOAN_BYTES MU_MIB

typedef struct mu_library mu_library;

/* All of it is borrowed, for the life of the library. */
typedef struct mu_library_options {
    const mu_strings *model_dirs;
    /* May be NULL. Asked for what no checkpoint here has, from any thread. */
    mu_status (*read_spare)(void *context, const mu_pb_read_expert_request *wish, void *out);
    void *context;
} mu_library_options;

MU_MUST_USE mu_status mu_library_create(mu_engine *bulk, const mu_library_options *options,
                                        mu_library **out);

/* After the server is closed, and the engine's own thread has stopped. */
void mu_library_destroy(mu_library *library);
MU_DEFINE_DROP(mu_library, mu_library_destroy);

/* The handler of ReadExpert, whose context is the library. */
mu_status mu_library_lend(void *library, mu_request *request,
                          const mu_pb_read_expert_request *wish);

/* From the bulk engine: runs other work with the disk on the library's threads. */
MU_MUST_USE mu_status mu_library_submit(mu_library *library, mu_chore *chore);

#endif
