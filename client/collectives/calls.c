/* The collectives that wait for their own result. */
#include <muster/collective.h>

#include "base/status.h"

static mu_status perform(mu_communicator *communicator, mu_collective call) {
    uint64_t number = 0;
    call.size = sizeof call;
    MU_TRY(mu_collective_start(communicator, &call, &number));
    return mu_collective_wait(communicator, number);
}

mu_status mu_allreduce(mu_communicator *communicator, const void *input, void *output, size_t count,
                       mu_dtype dtype, mu_op op) {
    return perform(communicator, (mu_collective){.method = MU_ALLREDUCE,
                                                 .dtype = dtype,
                                                 .count = count,
                                                 .input = input,
                                                 .output = output,
                                                 .op = op});
}

mu_status mu_allgather(mu_communicator *communicator, const void *input, void *output, size_t count,
                       mu_dtype dtype) {
    return perform(communicator, (mu_collective){.method = MU_ALLGATHER,
                                                 .dtype = dtype,
                                                 .count = count,
                                                 .input = input,
                                                 .output = output});
}

mu_status mu_allgatherv(mu_communicator *communicator, const void *input, size_t count,
                        mu_dtype dtype, void **output, size_t *counts) {
    return perform(communicator, (mu_collective){.method = MU_ALLGATHERV,
                                                 .dtype = dtype,
                                                 .count = count,
                                                 .input = input,
                                                 .gathered = output,
                                                 .counts = counts});
}

mu_status mu_broadcast(mu_communicator *communicator, void *values, size_t count, mu_dtype dtype,
                       uint32_t root) {
    return perform(communicator, (mu_collective){.method = MU_BROADCAST,
                                                 .dtype = dtype,
                                                 .count = count,
                                                 .input = values,
                                                 .output = values,
                                                 .root = root});
}

mu_status mu_barrier(mu_communicator *communicator) {
    return perform(communicator, (mu_collective){.method = MU_BARRIER});
}
