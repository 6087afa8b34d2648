#include "rpc/outbox.h"

typedef struct entry {
    mu_list link;
    grpc_byte_buffer *bytes;
} entry;

void mu_outbox_init(mu_outbox *outbox) {
    *outbox = (mu_outbox){0};
    mu_list_init(&outbox->messages);
}

void mu_outbox_clear(mu_outbox *outbox) {
    for (grpc_byte_buffer *bytes; (bytes = mu_outbox_pop(outbox));)
        grpc_byte_buffer_destroy(bytes);
}

mu_status mu_outbox_push(mu_outbox *outbox, const mu_codec *codec, const void *message) {
    MU_SCOPED(mu_free_drop) entry *added = NULL;
    MU_TRY(MU_NEW(added));
    MU_TRY(codec->encode(message, &added->bytes));
    outbox->count++;
    outbox->bytes += grpc_byte_buffer_length(added->bytes);
    mu_list_append(&outbox->messages, &MU_TAKE(added)->link);
    return MU_OK;
}

grpc_byte_buffer *mu_outbox_pop(mu_outbox *outbox) {
    mu_list *link = mu_list_pop(&outbox->messages);
    if (!link)
        return NULL;
    MU_SCOPED(mu_free_drop) entry *oldest = MU_OWNER(link, entry, link);
    outbox->count--;
    outbox->bytes -= grpc_byte_buffer_length(oldest->bytes);
    return oldest->bytes;
}
