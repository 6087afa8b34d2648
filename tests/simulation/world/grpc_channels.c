/* Channels, and the certificates that they present. */
#include <string.h>

#include "base/text.h"
#include "world/grpc.h"

#define SCHEME "dns:///"

struct grpc_channel_credentials {
    char *certificate; /* may be NULL */
};

struct grpc_channel {
    mu_address_text address; /* empty for a lame one */
    char *certificate;
    sim_link *connection;
};

struct grpc_auth_context {
    grpc_auth_property certificate;
};

STAND_IN(grpc_channel_credentials *, grpc_ssl_credentials_create, const char *roots,
         grpc_ssl_pem_key_cert_pair *own, const verify_peer_options *options, void *reserved) {
    grpc_channel_credentials *credentials = SIM_NEW(grpc_channel_credentials);
    if (own)
        SIM_MUST(mu_text_format(&credentials->certificate, "%s", own->cert_chain));
    return credentials;
}

STAND_IN(void, grpc_channel_credentials_release, grpc_channel_credentials *credentials) {
}

STAND_IN(grpc_channel *, grpc_channel_create, const char *target,
         grpc_channel_credentials *credentials, const grpc_channel_args *settings) {
    grpc_channel *channel = SIM_NEW(grpc_channel);
    MU_SET_TEXT(channel->address.text, target + strlen(SCHEME));
    channel->certificate = credentials->certificate;
    return channel;
}

STAND_IN(grpc_channel *, grpc_lame_client_channel_create, const char *target, grpc_status_code code,
         const char *message) {
    return SIM_NEW(grpc_channel);
}

STAND_IN(void, grpc_channel_destroy, grpc_channel *channel) {
    if (!channel->connection)
        return;
    channel->connection->retired = true;
    if (mu_list_is_empty(&channel->connection->calls))
        sim_close(&channel->connection->socket, "Socket closed");
}

/* There is no handshake to be in the middle of. */
STAND_IN(grpc_connectivity_state, grpc_channel_check_connectivity_state, grpc_channel *channel,
         int connect) {
    return GRPC_CHANNEL_IDLE;
}

static sim_link *create_link(char *peer_certificate) {
    sim_link *link = SIM_NEW(sim_link);
    link->socket.broken = sim_link_fail_calls;
    link->certificate = peer_certificate;
    mu_list_init(&link->calls);
    return link;
}

STAND_IN(grpc_call *, grpc_channel_create_call, grpc_channel *channel, grpc_call *parent,
         uint32_t propagation, grpc_completion_queue *queue, grpc_slice path,
         const grpc_slice *host, gpr_timespec deadline, void *reserved) {
    const sim_link *last = channel->connection;
    if (*channel->address.text && (!last || last->socket.closed || last->retired)) {
        channel->connection = create_link(NULL);
        sim_connect(&channel->connection->socket, &create_link(channel->certificate)->socket,
                    channel->address.text);
    }
    return sim_call_create(channel->connection, queue, path, sim_time_of(deadline));
}

STAND_IN(grpc_auth_context *, grpc_call_auth_context, grpc_call *call) {
    grpc_auth_context *context = SIM_NEW(grpc_auth_context);
    context->certificate.value = call->connection->certificate;
    return context;
}

STAND_IN(void, grpc_auth_context_release, grpc_auth_context *context) {
    free(context);
}

STAND_IN(grpc_auth_property_iterator, grpc_auth_context_find_properties_by_name,
         const grpc_auth_context *context, const char *name) {
    return (grpc_auth_property_iterator){.ctx = context, .name = name};
}

STAND_IN(const grpc_auth_property *, grpc_auth_property_iterator_next,
         grpc_auth_property_iterator *found) {
    const grpc_auth_property *certificate = &found->ctx->certificate;
    return certificate->value && mu_text_equal(found->name, GRPC_X509_PEM_CERT_PROPERTY_NAME)
               ? certificate
               : NULL;
}
