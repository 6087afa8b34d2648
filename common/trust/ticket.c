#include "trust/ticket.h"

/* jobs.proto has the layout. */
enum {
    FRAMING_BYTES = 1 + MU_SIGNATURE_BYTES,
    MAX_TICKET_BYTES = 1024
};

mu_status mu_ticket_sign(const mu_token_signer *signer, const mu_pb_ticket_claims *claims,
                         mu_blob **out) {
    MU_SCOPED(mu_blob_drop) mu_blob *ticket = NULL;
    MU_TRY(
        mu_blob_create(protobuf_c_message_get_packed_size(&claims->base) + FRAMING_BYTES, &ticket));
    ticket->data[0] = 0;
    size_t size = 1 + protobuf_c_message_pack(&claims->base, ticket->data + 1);
    MU_TRY(mu_token_signer_sign(signer, ticket->data, size, ticket->data + size));
    *out = MU_TAKE(ticket);
    return MU_OK;
}

static bool has_form(const mu_blob *ticket) {
    return ticket && ticket->size > FRAMING_BYTES && ticket->size <= MAX_TICKET_BYTES &&
           ticket->data[0] == 0;
}

static mu_status no_ticket(void) {
    return MU_ERROR(MU_PERMISSION_DENIED,
                    "a worker needs the ticket from its session's first reply");
}

mu_status mu_ticket_read(const mu_blob *ticket, mu_pb_ticket_claims **out) {
    if (!ticket)
        return mu_status_with_code(MU_INVALID_ARGUMENT, no_ticket());
    if (!has_form(ticket))
        return no_ticket();
    MU_SCOPED(mu_pb_drop)
    mu_pb_ticket_claims *claims = (mu_pb_ticket_claims *)protobuf_c_message_unpack(
        &mu_pb_ticket_claims_descriptor, NULL, ticket->size - FRAMING_BYTES, ticket->data + 1);
    if (!claims || !claims->settings)
        return no_ticket();
    *out = MU_TAKE(claims);
    return MU_OK;
}

mu_status mu_ticket_verify(const mu_token_key *key, const mu_blob *ticket) {
    if (!has_form(ticket))
        return no_ticket();
    size_t size = ticket->size - MU_SIGNATURE_BYTES;
    return mu_token_key_verifies(key, ticket->data, size, ticket->data + size) ? MU_OK
                                                                               : no_ticket();
}
