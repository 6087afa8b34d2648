/* Reads experts from the coordinator and from peers, for one thread, which it blocks. */
#ifndef MU_WORKER_EXPERTS_FETCHER_H
#define MU_WORKER_EXPERTS_FETCHER_H

#include "rpc/server.h"

enum {
    MU_MAX_SOURCES = 32
};

typedef struct mu_fetcher mu_fetcher;

/* CANCELLED once the request of a load has been abandoned. */
MU_MUST_USE mu_status mu_load_check_wanted(const mu_request *order);

/* It gives up once `order` is abandoned. All three must outlive it. */
MU_MUST_USE mu_status mu_fetcher_create(const mu_credentials *credentials, const mu_request *order,
                                        const mu_pb_load_request *load, mu_fetcher **out);
void mu_fetcher_destroy(mu_fetcher *fetcher);
MU_DEFINE_DROP(mu_fetcher, mu_fetcher_destroy);

/* Fills `out` with the `size` bytes from the offset in `from`, which are rows of `row_bytes`.
 * Experts are spread over the complete sources. If one fails, the next carries on from the same
 * offset. */
MU_MUST_USE mu_status mu_fetcher_read(mu_fetcher *fetcher, mu_pb_read_expert_request from,
                                      size_t row_bytes, size_t size, void *out);

#endif
