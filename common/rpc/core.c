#include "rpc/core.h"

#include <dlfcn.h>
#include <limits.h>

#include "base/text.h"

enum {
    MIN_PING_INTERVAL_MS = 100
};

MU_DEFINE_DROP(grpc_auth_context, grpc_auth_context_release);

/* absl::SetMutexDeadlockDetectionMode, in Debian 12's build. */
#define SET_DEADLOCK_DETECTION \
    "_ZN4absl7debian329SetMutexDeadlockDetectionModeENS0_15OnDeadlockCycleE"

/* That build leaves on a debugging aid which Abseil's release builds leave off. It updates a graph
 * at each of gRPC's locks, for a sixth of a small message's time. */
static void stop_deadlock_detection(void) {
    void (*set_mode)(int mode) = NULL;
    *(void **)&set_mode = dlsym(RTLD_DEFAULT, SET_DEADLOCK_DETECTION);
    if (set_mode)
        set_mode(0);
}

void mu_grpc_start(void) {
    stop_deadlock_detection();
    grpc_init();
}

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

int mu_ping_interval_ms(mu_time keepalive) {
    if (keepalive == 0)
        return MU_KEEPALIVE_MS;
    return (int)MU_MAX(MU_MIN(keepalive / 2 / MU_MILLISECOND, INT_MAX - 1), MIN_PING_INTERVAL_MS);
}

static const char *peer_property(const grpc_auth_context *peer, const char *name) {
    grpc_auth_property_iterator found = grpc_auth_context_find_properties_by_name(peer, name);
    const grpc_auth_property *property = grpc_auth_property_iterator_next(&found);
    return property ? property->value : "";
}

mu_status mu_gate_admit_call(mu_gate *gate, grpc_call *call, mu_identity *out) {
    MU_SCOPED(grpc_auth_context_drop)
    grpc_auth_context *peer = grpc_call_auth_context(call);
    const char *leaf = peer ? peer_property(peer, GRPC_X509_PEM_CERT_PROPERTY_NAME) : "";
    if (!*leaf)
        return MU_ERROR(MU_UNAUTHENTICATED,
                        "no identity: present a certificate from 'muster login', or a token in the "
                        "header '" MU_AUTHORIZATION ": " MU_BEARER "TOKEN'");
    MU_SCOPED(mu_free_drop) char *chain = NULL;
    MU_TRY(mu_text_format(&chain, "%s\n%s", leaf,
                          peer_property(peer, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME)));
    return mu_gate_admit_certificate(gate, chain, mu_unix_now(), out);
}
