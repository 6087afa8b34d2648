#include "client/collectives/contribution.h"

#include <inttypes.h>
#include <string.h>

#include "tensor/dtype.h"

typedef struct span {
    size_t offset, length;
} span;

/* The bytes that a part takes from a tensor of `size`. */
static span span_of(const mu_contribution *contribution, uint64_t part, size_t size) {
    size_t start = part == 0 ? 0 : contribution->head + (part - 1) * contribution->step;
    size_t end = contribution->head + part * contribution->step;
    return (span){MU_MIN(start, size), MU_MIN(end, size) - MU_MIN(start, size)};
}

static uint64_t parts_for(const mu_contribution *contribution, size_t size) {
    return size <= contribution->head ? 1
                                      : 2 + (size - contribution->head - 1) / contribution->step;
}

static bool gathers(const mu_collective *call) {
    return call->method == MU_ALLGATHER || call->method == MU_ALLGATHERV;
}

static bool sends(const mu_contribution *contribution) {
    return contribution->call.method != MU_BROADCAST ||
           contribution->call.root == contribution->rank;
}

static bool receives(const mu_contribution *contribution) {
    return contribution->call.method != MU_BROADCAST ||
           contribution->call.root != contribution->rank;
}

static mu_status measure(mu_contribution *contribution) {
    const mu_collective *call = &contribution->call;
    if (!mu_method_name(call->method))
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a collective's method", (int)call->method);
    if (call->method == MU_BARRIER)
        return MU_OK;
    const mu_dtype_info *type = mu_dtype_lookup(call->dtype);
    if (!type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a type", (int)call->dtype);
    if (call->count > PTRDIFF_MAX / type->bytes / contribution->world_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "no array holds %zu values", call->count);
    contribution->value_bytes = type->bytes;
    contribution->bytes = call->count * type->bytes;
    bool lacks_output = call->method == MU_ALLGATHERV
                            ? !call->gathered
                            : call->count > 0 && receives(contribution) && !call->output;
    if (lacks_output || (call->count > 0 && sends(contribution) && !call->input))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the input or the output is NULL");
    return MU_OK;
}

mu_status mu_contribution_create(const mu_collective *call, const mu_pb_job_terms *terms,
                                 uint32_t rank, uint64_t sequence, mu_contribution **out) {
    size_t step = gathers(call) ? terms->gather_part_bytes : terms->part_bytes;
    MU_SCOPED(mu_contribution_drop) mu_contribution *contribution = NULL;
    MU_TRY(MU_NEW(contribution));
    *contribution = (mu_contribution){
        .call = *call,
        .sequence = sequence,
        .rank = rank,
        .world_size = terms->settings->world_size,
        .head = MU_MIN(step, terms->head_bytes),
        .step = step,
        .sized = call->method != MU_ALLGATHERV,
    };
    MU_TRY(measure(contribution));
    contribution->parts = contribution->sized ? parts_for(contribution, contribution->bytes) : 1;
    *out = MU_TAKE(contribution);
    return MU_OK;
}

void mu_contribution_destroy(mu_contribution *contribution) {
    mu_list_remove(&contribution->link);
    free(contribution->sizes);
    free(contribution->gathered);
    free(contribution);
}

mu_status mu_contribution_cut(const mu_contribution *contribution, uint64_t part, mu_piece *piece) {
    const mu_collective *call = &contribution->call;
    piece->at = (mu_position){contribution->sequence, part};
    piece->method = call->method;
    piece->dtype = call->dtype;
    piece->op = call->op;
    piece->root = call->root;
    piece->size = contribution->bytes;
    span own = span_of(contribution, part, contribution->bytes);
    if (!sends(contribution) || own.length == 0)
        return MU_OK;
    /* A copy, since after a failure gRPC may go on reading it. */
    return mu_blob_copy((const char *)call->input + own.offset, own.length, &piece->data);
}

static mu_status misfit(const mu_contribution *contribution) {
    return MU_ERROR(MU_DATA_LOSS, "the reply to call %" PRIu64 " does not fit it",
                    contribution->sequence);
}

static mu_status learn_sizes(mu_contribution *contribution, const mu_blob *sizes) {
    if (!sizes || sizes->size != contribution->world_size * sizeof(uint64_t))
        return misfit(contribution);
    MU_TRY(MU_NEW_ARRAY(contribution->sizes, contribution->world_size));
    memcpy(contribution->sizes, sizes->data, sizes->size);
    size_t total = 0;
    for (uint32_t rank = 0; rank < contribution->world_size; rank++) {
        uint64_t size = contribution->sizes[rank];
        if (size > PTRDIFF_MAX - total || size % contribution->value_bytes != 0)
            return misfit(contribution);
        total += size;
        contribution->parts = MU_MAX(contribution->parts, parts_for(contribution, size));
    }
    contribution->sized = true;
    return MU_NEW_ARRAY(contribution->gathered, total);
}

/* The result is a stretch of each of several tensors, which lie end to end in the output. */
static mu_status scatter(const mu_contribution *contribution, uint64_t part, mu_unread *result) {
    const mu_collective *call = &contribution->call;
    uint32_t tensors = gathers(call) ? contribution->world_size : receives(contribution);
    unsigned char *output = contribution->gathered ? contribution->gathered : call->output;
    size_t start = 0;
    for (uint32_t i = 0; i < tensors; i++) {
        size_t size = contribution->sizes ? contribution->sizes[i] : contribution->bytes;
        span stretch = span_of(contribution, part, size);
        if (stretch.length > 0 &&
            !mu_unread_take(result, output + start + stretch.offset, stretch.length))
            return misfit(contribution);
        start += size;
    }
    return mu_unread_size(result) == 0 ? MU_OK : misfit(contribution);
}

mu_status mu_contribution_absorb(mu_contribution *contribution, const mu_collective_reply *reply) {
    const mu_collective *call = &contribution->call;
    if (!contribution->sized)
        MU_TRY(learn_sizes(contribution, reply->sizes));
    MU_TRY(scatter(contribution, reply->at.part, reply->received));
    contribution->answered++;
    if (!mu_contribution_is_done(contribution) || !contribution->sizes)
        return MU_OK;
    *call->gathered = MU_TAKE(contribution->gathered);
    for (uint32_t rank = 0; call->counts && rank < contribution->world_size; rank++)
        call->counts[rank] = contribution->sizes[rank] / contribution->value_bytes;
    return MU_OK;
}
