#include "collectives/call_shape.h"

#include <inttypes.h>

#include "base/text.h"
#include "tensor/dtype.h"
#include "tensor/op.h"

static mu_call_shape read_shape(const mu_piece *piece) {
    mu_call_shape shape = {.method = piece->method, .whole = piece->manner != MU_STREAMED};
    if (piece->method == MU_BARRIER)
        return shape;
    bool listens = piece->method == MU_BROADCAST && piece->rank != piece->root;
    shape.dtype = piece->dtype;
    if (piece->method == MU_ALLREDUCE)
        shape.op = piece->op ? piece->op : MU_OP_SUM;
    if (piece->method == MU_BROADCAST)
        shape.root = piece->root;
    shape.length = listens ? 0 : mu_blob_size(piece->data);
    shape.sized = !(listens && shape.whole);
    shape.size = shape.whole ? shape.length : piece->size;
    shape.cut = !listens && shape.length < shape.size;
    return shape;
}

static mu_status check_values(const mu_call_shape *shape) {
    if (shape->method == MU_ALLREDUCE)
        MU_TRY(mu_op_check(shape->op, shape->dtype));
    if (shape->dtype == MU_DTYPE_NONE)
        return MU_OK;
    const mu_dtype_info *type = mu_dtype_lookup(shape->dtype);
    if (!type)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there is no such type");
    if (shape->size % type->bytes != 0 || shape->length % type->bytes != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the length does not divide by the type's %zu bytes",
                        type->bytes);
    return MU_OK;
}

static mu_status check(const mu_call_shape *shape, uint32_t world_size) {
    if (shape->root >= world_size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the root is outside the world of %u", world_size);
    if (shape->length > shape->size)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the part is larger than the whole");
    if (!shape->whole && shape->length > MU_MAX_PART_BYTES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a part may take at most %s",
                        mu_format_bytes(MU_MAX_PART_BYTES).text);
    return check_values(shape);
}

mu_status mu_call_shape_of(const mu_piece *piece, uint32_t world_size, mu_call_shape *out) {
    if (piece->flaw)
        return MU_ERROR(MU_INVALID_ARGUMENT, "rank %u sent %s", piece->rank, piece->flaw);
    if (!mu_method_name(piece->method))
        return MU_ERROR(MU_INVALID_ARGUMENT, "rank %u sent the unknown method %d", piece->rank,
                        (int)piece->method);
    *out = read_shape(piece);
    mu_status status = check(out, world_size);
    if (mu_failed(status))
        return mu_within(status, "rank %u sent %s", piece->rank, mu_call_shape_describe(out).text);
    return MU_OK;
}

static bool sizes_agree(const mu_call_shape *a, const mu_call_shape *b) {
    if ((a->whole && b->cut) || (a->cut && b->whole))
        return false;
    if (a->method == MU_ALLGATHERV || !a->sized || !b->sized)
        return true;
    return a->size == b->size && (a->method == MU_BROADCAST || a->length == b->length);
}

bool mu_call_shape_merge(mu_call_shape *agreed, const mu_call_shape *shape) {
    if (agreed->method != shape->method || agreed->op != shape->op || agreed->root != shape->root ||
        (agreed->dtype && shape->dtype && agreed->dtype != shape->dtype) ||
        !sizes_agree(agreed, shape))
        return false;
    if (!agreed->dtype)
        agreed->dtype = shape->dtype;
    if (!agreed->sized)
        agreed->size = shape->size;
    agreed->sized |= shape->sized;
    agreed->whole |= shape->whole;
    agreed->cut |= shape->cut;
    return true;
}

mu_call_text mu_call_shape_describe(const mu_call_shape *shape) {
    mu_call_text out;
    MU_SET_TEXT(out.text, mu_method_name(shape->method));
    if (mu_op_name(shape->op))
        mu_text_append(out.text, sizeof out.text, " (%s)", mu_op_name(shape->op));
    if (shape->method == MU_BROADCAST)
        mu_text_append(out.text, sizeof out.text, " from root %d", (int)shape->root);
    if (shape->sized)
        mu_text_append(out.text, sizeof out.text, " of %" PRIu64 " bytes", shape->size);
    if (mu_dtype_lookup(shape->dtype))
        mu_text_append(out.text, sizeof out.text, " of %s", mu_dtype_lookup(shape->dtype)->name);
    if (shape->cut)
        mu_text_append(out.text, sizeof out.text, " (%" PRIu64 " in this part)", shape->length);
    return out;
}
