#include "client/messaging/passport.h"

#include "base/text.h"
#include "services.h"
#include "trust/key.h"

#define HOME_VARIABLE "MUSTER_PEER_ADDRESS"

static mu_status certify(mu_passport *self, const char *job, uint32_t rank, mu_time deadline) {
    mu_credentials *own = &self->credentials;
    MU_SCOPED(mu_free_drop) char *public_key = NULL;
    MU_TRY(mu_key_generate(&own->key));
    MU_TRY(mu_key_public(own->key, &public_key));
    MU_TRY(mu_rpc_coordinator_certify_peer_wait(
        self->coordinator,
        &MU_PB(certify_peer_request, .public_key = public_key, .job = (char *)job, .rank = rank),
        deadline, &self->terms));
    MU_TRY(mu_text_format(&own->ca, "%s", self->terms->ca));
    MU_TRY(mu_text_format(&own->certificate, "%s", self->terms->certificate));
    return mu_credentials_verify(own);
}

/* The interface that reaches the coordinator. On the coordinator's own machine that may be
 * loopback, and then its own best address serves. */
static mu_status find_home(mu_passport *self) {
    const char *chosen = getenv(HOME_VARIABLE);
    if (mu_text_is_set(chosen))
        MU_TRY(mu_within(mu_address_parse(chosen, 0, &self->home), HOME_VARIABLE));
    if (!mu_host_is_wildcard(self->home.host))
        return MU_OK;
    mu_address coordinator;
    mu_address local = {0};
    MU_TRY(mu_address_parse(mu_channel_address(self->coordinator), 0, &coordinator));
    bool routed =
        !mu_failed(mu_address_route(&coordinator, &local)) && !mu_host_is_loopback(local.host);
    MU_SET_TEXT(self->home.host, routed ? local.host : self->terms->host);
    self->secluded = mu_host_is_loopback(self->home.host);
    return MU_OK;
}

mu_status mu_passport_obtain(mu_engine *engine, const mu_connection *model, const char *job,
                             uint32_t rank, mu_passport *out) {
    mu_time deadline = mu_connection_deadline(model);
    out->engine = engine;
    MU_TRY(mu_channel_open_beside(model->channel, engine, &model->credentials, NULL, NULL,
                                  &out->coordinator));
    mu_channel_be_patient(out->coordinator);
    MU_TRY(mu_channel_reach(out->coordinator, deadline));
    MU_TRY(certify(out, job, rank, deadline));
    MU_TRY(mu_gate_create(out->credentials.ca, &out->gate));
    MU_TRY(mu_gate_learn(out->gate, out->terms->revocations));
    mu_gate_open(out->gate, NULL);
    return find_home(out);
}

void mu_passport_close(mu_passport *passport) {
    mu_timer_cancel(&passport->retry);
    mu_channel_drop(&passport->coordinator);
    mu_gate_drop(&passport->gate);
    mu_credentials_clear(&passport->credentials);
    mu_pb_drop(&passport->terms);
}

static void attend_later(mu_passport *self) {
    mu_timer_set(self->engine, &self->retry, mu_backoff_next(&self->backoff, mu_now()));
}

static void on_news(void *context, mu_status status, const mu_pb_attend_peers_reply *news) {
    (void)status;
    mu_passport *self = context;
    if (!news) {
        attend_later(self);
        return;
    }
    self->backoff = (mu_backoff){0};
    /* What there was no memory for comes again with the next list. */
    (void)mu_failed(mu_gate_learn(self->gate, news->revocations));
    self->revoked(self);
}

static void attend(mu_timer *timer) {
    mu_passport *self = MU_OWNER(timer, mu_passport, retry);
    mu_pb_peer_place place = MU_PB(peer_place, .job = self->terms->job, .rank = self->terms->rank);
    mu_pb_attend_peers_request request =
        MU_PB(attend_peers_request, .place = self->address ? &place : NULL,
              .address = (char *)self->address);
    if (mu_failed(mu_rpc_coordinator_attend_peers_start(self->coordinator, &request, MU_NEVER,
                                                        on_news, self, NULL)))
        attend_later(self);
}

void mu_passport_attend(mu_passport *passport, const char *address,
                        void (*revoked)(mu_passport *passport)) {
    passport->address = address;
    passport->revoked = revoked;
    passport->retry.fire = attend;
    attend(&passport->retry);
}

mu_status mu_passport_check_peer(const mu_passport *passport, const mu_identity *peer) {
    if (!mu_text_equal(peer->scope.name, passport->credentials.identity.scope.name))
        return MU_ERROR(MU_PERMISSION_DENIED, "peers must be of the same job, or both of none");
    return MU_OK;
}
