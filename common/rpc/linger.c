#include "rpc/linger.h"

/* An engine cannot be destroyed meanwhile, so a server that has frozen is not waited out. */
#define LONGEST_WAIT (5 * MU_SECOND)

typedef struct leftover {
    mu_operation watch;
    grpc_channel *core;
} leftover;

static atomic_bool *handshake_is_over(mu_linger *linger) {
    return mu_blob_data(linger);
}

mu_status mu_linger_create(mu_linger **out) {
    MU_TRY(mu_blob_create(sizeof(atomic_bool), out));
    atomic_init(handshake_is_over(*out), false);
    return MU_OK;
}

static int on_server_verified(const char *name, const char *certificate, void *linger) {
    (void)name, (void)certificate;
    *handshake_is_over(linger) = true;
    return 0;
}

static void release(void *linger) {
    mu_blob_release(linger);
}

verify_peer_options mu_linger_hooks(mu_linger *linger) {
    return (verify_peer_options){on_server_verified, mu_blob_share(linger), release};
}

/* After a failure it tries again by itself, and does not say so. */
static bool may_be_connecting(grpc_connectivity_state state) {
    return state == GRPC_CHANNEL_CONNECTING || state == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

void mu_linger_review(mu_linger *linger, grpc_channel *core) {
    if (*handshake_is_over(linger) &&
        !may_be_connecting(grpc_channel_check_connectivity_state(core, false)))
        *handshake_is_over(linger) = false;
}

static void on_settled(mu_operation *watch, bool in_time) {
    (void)in_time;
    MU_SCOPED(mu_free_drop) leftover *self = MU_OWNER(watch, leftover, watch);
    grpc_channel_destroy(self->core);
}

void mu_linger_destroy_channel(mu_linger *linger, mu_engine *engine, grpc_channel *core) {
    if (!core)
        return;
    grpc_connectivity_state state = grpc_channel_check_connectivity_state(core, false);
    leftover *self = NULL;
    if (!may_be_connecting(state) || !*handshake_is_over(linger) || mu_failed(MU_NEW(self))) {
        grpc_channel_destroy(core);
        return;
    }
    *self = (leftover){.watch.done = on_settled, .core = core};
    grpc_channel_watch_connectivity_state(core, state, mu_time_to_grpc(mu_now() + LONGEST_WAIT),
                                          mu_engine_queue(engine),
                                          mu_operation_begin(engine, &self->watch));
}
