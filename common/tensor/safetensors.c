#include "tensor/safetensors.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/reader.h"
#include "base/text.h"
#include "tensor/json.h"

typedef struct extent {
    const char *name;
    uint64_t begin, end; /* in the file */
} extent;

mu_dtype mu_safetensors_dtype(const char *name) {
    mu_dtype dtype = mu_dtype_named(name);
    const mu_dtype_info *type = mu_dtype_lookup(dtype);
    bool stored = type && type->safetensors_name && mu_text_equal(name, type->safetensors_name);
    return stored ? dtype : MU_DTYPE_NONE;
}

/* 0 for a type that is newer than this release. */
static uint64_t bits_of(const char *dtype) {
    static const struct {
        const char *name;
        uint64_t bits;
    } other_types[] = {
        {"C64", 64},    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6},
        {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8},
    };
    for (size_t i = 0; i < MU_COUNT(other_types); i++)
        if (mu_text_equal(dtype, other_types[i].name))
            return other_types[i].bits;
    const mu_dtype_info *type = mu_dtype_lookup(mu_safetensors_dtype(dtype));
    return type ? 8 * type->bytes : 0;
}

/* Sets where the JSON lies. */
static mu_status find_header(int fd, uint64_t size, extent *out) {
    uint8_t start[64];
    size_t known = (size_t)MU_MIN(size, sizeof start);
    MU_TRY(mu_file_read_at(fd, 0, known, start));
    MU_TRY(mu_refuse_lfs_pointer(start, known));
    mu_reader reader = mu_reader_of(start, known);
    uint64_t length = 0;
    MU_TRY(mu_reader_u64(&reader, &length));
    if (length > MU_MAX_HEADER_BYTES)
        return MU_ERROR(MU_DATA_LOSS,
                        "not safetensors, or damaged: the header claims %" PRIu64
                        " bytes, and the limit is %s",
                        length, mu_format_bytes(MU_MAX_HEADER_BYTES).text);
    *out = (extent){"the header", sizeof length, sizeof length + length};
    if (out->end > size)
        return MU_ERROR(MU_DATA_LOSS,
                        "truncated: the header ends at byte %" PRIu64 ", the file at %" PRIu64,
                        out->end, size);
    return MU_OK;
}

static mu_status read_header(int fd, extent place, json_t **out) {
    size_t length = (size_t)(place.end - place.begin);
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(MU_NEW_ARRAY(text, length));
    MU_TRY(mu_file_read_at(fd, place.begin, length, text));
    mu_status status = mu_json_parse(text, length, out);
    if (status.code == MU_INVALID_ARGUMENT)
        return MU_ERROR(MU_DATA_LOSS, "the header is %s", status.message);
    MU_TRY(status);
    if (!json_is_object(*out))
        return MU_ERROR(MU_DATA_LOSS, "the header is not valid: it must be a JSON object");
    return MU_OK;
}

static mu_status check_length(const mu_stored_tensor *tensor) {
    uint64_t bits = bits_of(tensor->dtype);
    if (bits == 0)
        return MU_OK;
    if (!mu_shape_measure(tensor->shape, tensor->rank, bits, &bits))
        return MU_ERROR(MU_DATA_LOSS, "the size of its shape overflows");
    if (bits % 8 != 0 || bits / 8 != tensor->bytes)
        return MU_ERROR(MU_DATA_LOSS,
                        "its shape needs %" PRIu64 " bytes of %s, but its offsets span %" PRIu64,
                        bits / 8, tensor->dtype, tensor->bytes);
    return MU_OK;
}

static mu_status describe(const json_t *entry, extent data, mu_stored_tensor *tensor) {
    tensor->dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->dtype)
        return MU_ERROR(MU_DATA_LOSS, "it has no dtype");
    if (!mu_json_take_sizes(json_object_get(entry, "shape"), MU_MAX_RANK, tensor->shape,
                            &tensor->rank))
        return MU_ERROR(MU_DATA_LOSS, "its shape is not a list of at most %d sizes", MU_MAX_RANK);
    uint64_t offsets[2];
    size_t count = 0;
    if (!mu_json_take_sizes(json_object_get(entry, "data_offsets"), 2, offsets, &count) ||
        count != 2 || offsets[0] > offsets[1])
        return MU_ERROR(MU_DATA_LOSS, "its data_offsets are not a start and an end");
    tensor->offset = data.begin + offsets[0];
    tensor->bytes = offsets[1] - offsets[0];
    MU_TRY(check_length(tensor));
    if (data.begin + offsets[1] > data.end)
        return MU_ERROR(MU_DATA_LOSS,
                        "truncated: it ends at byte %" PRIu64 ", the file at %" PRIu64,
                        data.begin + offsets[1], data.end);
    return MU_OK;
}

static int compare_extents(const void *left, const void *right) {
    const extent *a = left;
    const extent *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The format forbids gaps. They matter here because a header that understates its own length shows
 * in no other way, and would shift every weight. */
static mu_status check_tiling(extent *extents, size_t count, uint64_t size) {
    qsort(extents, count, sizeof *extents, compare_extents);
    for (size_t i = 0; i + 1 < count; i++)
        if (extents[i + 1].begin < extents[i].end)
            return MU_ERROR(MU_DATA_LOSS, "%.120s overlaps %.120s", extents[i].name,
                            extents[i + 1].name);
    for (size_t i = 0; i < count; i++) {
        uint64_t next = i + 1 < count ? extents[i + 1].begin : size;
        if (next > extents[i].end)
            return MU_ERROR(MU_DATA_LOSS, "%" PRIu64 " bytes after %.120s belong to no tensor",
                            next - extents[i].end, extents[i].name);
    }
    return MU_OK;
}

mu_status mu_safetensors_scan(int fd, uint64_t size, mu_tensor_visitor *visit, void *context) {
    extent place;
    MU_TRY(find_header(fd, size, &place));
    MU_SCOPED(json_t_drop) json_t *header = NULL;
    MU_TRY(read_header(fd, place, &header));
    json_object_del(header, MU_SAFETENSORS_METADATA);

    MU_SCOPED(mu_free_drop) extent *extents = NULL;
    MU_TRY(MU_NEW_ARRAY(extents, 1 + json_object_size(header)));
    size_t count = 0;
    extents[count++] = place;
    const extent data = {"the data", place.end, size};
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        mu_stored_tensor tensor = {.name = json_object_iter_key(at)};
        MU_TRY(
            mu_within(describe(json_object_iter_value(at), data, &tensor), "%.120s", tensor.name));
        MU_TRY(mu_within(visit(context, &tensor), "%.120s", tensor.name));
        extents[count++] = (extent){tensor.name, tensor.offset, tensor.offset + tensor.bytes};
    }
    return check_tiling(extents, count, size);
}

mu_status mu_safetensors_read_metadata(int fd, uint64_t size, const char *key, char **out) {
    extent place;
    MU_TRY(find_header(fd, size, &place));
    MU_SCOPED(json_t_drop) json_t *header = NULL;
    MU_TRY(read_header(fd, place, &header));
    const json_t *value = json_object_get(json_object_get(header, MU_SAFETENSORS_METADATA), key);
    *out = NULL;
    return json_is_string(value) ? mu_text_format(out, "%s", json_string_value(value)) : MU_OK;
}
