#include "rpc/core.h"

gpr_timespec mu_time_to_grpc(mu_time time) {
    if (time == MU_NEVER)
        return gpr_inf_future(GPR_CLOCK_MONOTONIC);
    mu_time left = time - mu_now();
    if (left <= 0)
        return gpr_inf_past(GPR_CLOCK_MONOTONIC);
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos(left, GPR_TIMESPAN));
}

mu_time mu_time_from_grpc(gpr_timespec time) {
    enum {
        YEAR = 365 * 86400
    };
    gpr_timespec left = gpr_time_sub(time, gpr_now(time.clock_type));
    if (left.tv_sec > YEAR)
        return MU_NEVER;
    return mu_now() + (left.tv_sec < 0 ? 0 : left.tv_sec * MU_SECOND + left.tv_nsec);
}

const grpc_slice *mu_metadata_find(const grpc_metadata_array *metadata, const char *key) {
    for (size_t i = 0; i < metadata->count; i++)
        if (grpc_slice_str_cmp(metadata->metadata[i].key, key) == 0)
            return &metadata->metadata[i].value;
    return NULL;
}
