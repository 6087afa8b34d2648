#include "client/collectives/transfer.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/dtype.h"

typedef struct span {
    size_t offset, length;
} span;

/* The bytes that a part takes from a tensor of `size`. */
static span span_of(const mu_transfer *transfer, uint64_t part, size_t size) {
    size_t start = part == 0 ? 0 : transfer->head + (part - 1) * transfer->step;
    size_t end = transfer->head + part * transfer->step;
    return (span){MU_MIN(start, size), MU_MIN(end, size) - MU_MIN(start, size)};
}

static uint64_t parts_for(const mu_transfer *transfer, size_t size) {
    return size <= transfer->head ? 1 : 2 + (size - transfer->head - 1) / transfer->step;
}

static bool sends(const mu_transfer *transfer) {
    return transfer->call.method != MU_BROADCAST || transfer->call.root == transfer->rank;
}

static bool receives(const mu_transfer *transfer) {
    return transfer->call.method != MU_BROADCAST || transfer->call.root != transfer->rank;
}

static mu_status measure(mu_transfer *transfer) {
    const mu_collective *call = &transfer->call;
    if (!mu_method_name(call->method))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a collective's method", (int)call->method);
    if (call->method == MU_BARRIER)
        return MU_OK;
    const mu_dtype_info *type = mu_dtype_lookup(call->dtype);
    if (!type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a type", (int)call->dtype);
    if (call->count > PTRDIFF_MAX / type->bytes / transfer->world_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "no array holds %zu values", call->count);
    transfer->value_bytes = type->bytes;
    transfer->bytes = call->count * type->bytes;
    bool lacks_output = call->method == MU_ALLGATHERV
                            ? !call->gathered
                            : call->count > 0 && receives(transfer) && !call->output;
    if (lacks_output || (call->count > 0 && sends(transfer) && !call->input))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the input or the output is NULL");
    return MU_OK;
}

mu_status mu_transfer_create(const mu_collective *call, const mu_pb_job_terms *terms, uint32_t rank,
                             uint64_t sequence, mu_transfer **out) {
    bool gathers = call->method == MU_ALLGATHER || call->method == MU_ALLGATHERV;
    size_t step = gathers ? terms->gather_part_bytes : terms->part_bytes;
    MU_SCOPED(mu_transfer_drop) mu_transfer *transfer = NULL;
    MU_TRY(MU_NEW(transfer));
    *transfer = (mu_transfer){
        .call = *call,
        .sequence = sequence,
        .rank = rank,
        .world_size = terms->settings->world_size,
        .head = MU_MIN(step, terms->head_bytes),
        .step = step,
        .sized = call->method != MU_ALLGATHERV,
    };
    MU_TRY(measure(transfer));
    transfer->parts = transfer->sized ? parts_for(transfer, transfer->bytes) : 1;
    *out = MU_TAKE(transfer);
    return MU_OK;
}

void mu_transfer_destroy(mu_transfer *transfer) {
    mu_list_remove(&transfer->link);
    free(transfer->sizes);
    free(transfer->gathered);
    free(transfer);
}

mu_status mu_transfer_cut(const mu_transfer *transfer, uint64_t part, mu_piece *piece) {
    const mu_collective *call = &transfer->call;
    piece->at = (mu_position){transfer->sequence, part};
    piece->method = call->method;
    piece->dtype = call->dtype;
    piece->op = call->op;
    piece->root = call->root;
    piece->size = transfer->bytes;
    span own = span_of(transfer, part, transfer->bytes);
    if (!sends(transfer) || own.length == 0)
        return MU_OK;
    /* A copy, since after a failure gRPC may go on reading it. */
    return mu_blob_copy((const char *)call->input + own.offset, own.length, &piece->data);
}

static mu_status misfit(const mu_transfer *transfer) {
    return MU_ERROR(MU_DATA_LOSS, "the reply to call %" PRIu64 " does not fit it",
                    transfer->sequence);
}

static mu_status learn_sizes(mu_transfer *transfer, const mu_blob *sizes) {
    if (!sizes || sizes->size != transfer->world_size * sizeof(uint64_t))
        return misfit(transfer);
    MU_TRY(MU_NEW_ARRAY(transfer->sizes, transfer->world_size));
    memcpy(transfer->sizes, sizes->data, sizes->size);
    size_t total = 0;
    for (uint32_t rank = 0; rank < transfer->world_size; rank++) {
        uint64_t size = transfer->sizes[rank];
        if (size > PTRDIFF_MAX - total || size % transfer->value_bytes != 0)
            return misfit(transfer);
        total += size;
        transfer->parts = MU_MAX(transfer->parts, parts_for(transfer, size));
    }
    transfer->sized = true;
    return MU_NEW_ARRAY(transfer->gathered, total);
}

/* The result is a stretch of each of several tensors, which lie end to end in the output. */
static mu_status scatter(const mu_transfer *transfer, uint64_t part, mu_unread *result) {
    const mu_collective *call = &transfer->call;
    bool gathers = call->method == MU_ALLGATHER || call->method == MU_ALLGATHERV;
    uint32_t tensors = gathers ? transfer->world_size : receives(transfer);
    unsigned char *output = transfer->gathered ? transfer->gathered : call->output;
    size_t start = 0;
    for (uint32_t i = 0; i < tensors; i++) {
        size_t size = transfer->sizes ? transfer->sizes[i] : transfer->bytes;
        span stretch = span_of(transfer, part, size);
        if (stretch.length > 0 &&
            !mu_unread_take(result, output + start + stretch.offset, stretch.length))
            return misfit(transfer);
        start += size;
    }
    return mu_unread_size(result) == 0 ? MU_OK : misfit(transfer);
}

mu_status mu_transfer_absorb(mu_transfer *transfer, const mu_collective_reply *reply) {
    const mu_collective *call = &transfer->call;
    if (!transfer->sized)
        MU_TRY(learn_sizes(transfer, reply->sizes));
    MU_TRY(scatter(transfer, reply->at.part, reply->received));
    transfer->answered++;
    if (!mu_transfer_is_done(transfer) || !transfer->sizes)
        return MU_OK;
    *call->gathered = MU_TAKE(transfer->gathered);
    for (uint32_t rank = 0; call->counts && rank < transfer->world_size; rank++)
        call->counts[rank] = transfer->sizes[rank] / transfer->value_bytes;
    return MU_OK;
}
