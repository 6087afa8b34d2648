#include "client/cli/train/train.h"

#include "base/file.h"
#include "base/text.h"
#include "client/cli/progress.h"
#include "services.h"
#include "tensor/safetensors.h"

#define PIECE_BYTES (512 * MU_KIB)
#define PIECE_TIMEOUT (120 * MU_SECOND)

static mu_status accept_tensor(void *context, const mu_stored_tensor *tensor) {
    (void)context, (void)tensor;
    return MU_OK;
}

/* Replaces `*upload` with what the reply calls it. */
static mu_status send_piece(mu_connection *connection, uint64_t offset, ProtobufCBinaryData data,
                            char **upload) {
    MU_SCOPED(mu_pb_drop) mu_pb_upload_weights_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_upload_weights_wait(
        connection->channel,
        &MU_PB(upload_weights_request, .upload = *upload, .offset = offset, .data = data),
        mu_now() + PIECE_TIMEOUT, &reply));
    free(MU_TAKE(*upload));
    return mu_text_format(upload, "%s", reply->upload);
}

static mu_status send_file(mu_connection *connection, int fd, uint64_t size, char **out) {
    MU_SCOPED(mu_free_drop) uint8_t *piece = NULL;
    MU_SCOPED(mu_free_drop) char *upload = NULL;
    MU_SCOPED(mu_progress_end) mu_progress_line line = mu_progress_begin("Uploading");
    MU_TRY(MU_NEW_ARRAY(piece, PIECE_BYTES));
    for (uint64_t offset = 0; offset < size; offset += PIECE_BYTES) {
        ProtobufCBinaryData data = {MU_MIN(size - offset, PIECE_BYTES), piece};
        MU_TRY(mu_file_read_at(fd, offset, data.len, piece));
        MU_TRY(send_piece(connection, offset, data, &upload));
        mu_progress_show(&line, offset + data.len, size);
    }
    *out = MU_TAKE(upload);
    return MU_OK;
}

mu_status mu_train_upload(mu_connection *connection, const char *path, char **upload) {
    mu_path file;
    MU_TRY(
        mu_path_format(&file, "%s%s", path, mu_path_is_folder(path) ? "/model.safetensors" : ""));
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    MU_TRY(mu_file_open(file.text, &fd, &size));
    /* The coordinator would refuse it too, but only once it had all of it. */
    MU_TRY(mu_within(mu_safetensors_scan(fd, size, accept_tensor, NULL), "%s", file.text));
    return mu_within(send_file(connection, fd, size, upload), "cannot upload %s", file.text);
}
