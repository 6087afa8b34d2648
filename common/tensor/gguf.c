#include "tensor/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/strings.h"
#include "base/text.h"

#define FIRST_READ MU_MIB

enum {
    DEEPEST_ARRAY = 8,
};

/* By the number of a setting's type. Whole numbers have a sign of 1 or -1. */
static const struct {
    size_t bytes;
    int sign;
} values[] = {{1, 1}, {1, -1}, {2, 1}, {2, -1}, {4, 1},  {4, -1}, {4, 0},
              {1, 0}, {0, 0},  {0, 0}, {8, 1},  {8, -1}, {8, 0}};

/* The types that experts may not have. They are known so as to be named, and measured. */
static const mu_format_info other_types[] = {
    {"q8_1", 9, 32, .block_bytes = 36},      {"q8_k", 15, 256, .block_bytes = 292},
    {"iq2_xxs", 16, 256, .block_bytes = 66}, {"iq2_xs", 17, 256, .block_bytes = 74},
    {"iq3_xxs", 18, 256, .block_bytes = 98}, {"iq1_s", 19, 256, .block_bytes = 50},
    {"iq3_s", 21, 256, .block_bytes = 110},  {"iq2_s", 22, 256, .block_bytes = 82},
    {"i8", 24, 1, .block_bytes = 1},         {"i16", 25, 1, .block_bytes = 2},
    {"i32", 26, 1, .block_bytes = 4},        {"i64", 27, 1, .block_bytes = 8},
    {"f64", 28, 1, .block_bytes = 8},        {"iq1_m", 29, 256, .block_bytes = 56},
    {"tq1_0", 34, 256, .block_bytes = 54},   {"tq2_0", 35, 256, .block_bytes = 66},
    {"nvfp4", 40, 64, .block_bytes = 36},    {"q1_0", 41, 128, .block_bytes = 18},
    {"q2_0", 42, 64, .block_bytes = 18},     {"f8_e4m3", 43, 1, .block_bytes = 1},
};

static mu_format format_of(uint32_t type) {
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        if (mu_formats[format].gguf_type == type)
            return format;
    return MU_FORMAT_NONE;
}

static const mu_format_info *type_of(uint32_t type) {
    for (size_t i = 0; i < MU_COUNT(other_types); i++)
        if (other_types[i].gguf_type == type)
            return &other_types[i];
    return format_of(type) ? &mu_formats[format_of(type)] : NULL;
}

mu_status mu_gguf_format(uint32_t type, mu_format *out) {
    if ((*out = format_of(type)) != MU_FORMAT_NONE)
        return MU_OK;
    mu_list_text known = {""};
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        mu_text_append(known.text, sizeof known.text, " %s", mu_formats[format].name);
    const mu_format_info *other = type_of(type);
    return MU_ERROR(MU_UNIMPLEMENTED, "its type is %s (number %" PRIu32 "); experts may be%s",
                    other ? other->name : "unknown", type, known.text);
}

static mu_status read_text(mu_reader *reader, mu_reader *out) {
    uint64_t length = 0;
    const void *text = NULL;
    MU_TRY(mu_reader_u64(reader, &length));
    MU_TRY(mu_reader_array(reader, length, 1, &text));
    *out = mu_reader_of(text, (size_t)length);
    return MU_OK;
}

static void copy_text(mu_reader text, char *out, size_t size) {
    size_t length = MU_MIN(text.left, size - 1);
    memcpy(out, text.at, length);
    out[length] = '\0';
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as DEEPEST_ARRAY */
static mu_status skip_values(mu_reader *reader, uint32_t type, uint64_t count, int depth) {
    if (type >= MU_COUNT(values))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a setting has the unknown type %" PRIu32, type);
    if (depth > DEEPEST_ARRAY)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a setting has arrays more than %d deep", depth - 1);
    if (values[type].bytes > 0)
        return mu_reader_array(reader, count, values[type].bytes, &(const void *){NULL});
    for (uint64_t i = 0; i < count && type == MU_GGUF_TEXT; i++)
        MU_TRY(read_text(reader, &(mu_reader){0}));
    for (uint64_t i = 0; i < count && type == MU_GGUF_ARRAY; i++) {
        uint32_t item_type = 0;
        uint64_t items = 0;
        MU_TRY(mu_reader_u32(reader, &item_type));
        MU_TRY(mu_reader_u64(reader, &items));
        MU_TRY(skip_values(reader, item_type, items, depth + 1));
    }
    return MU_OK;
}

static mu_status read_setting(mu_reader *reader, mu_gguf *out) {
    mu_gguf_setting setting;
    MU_TRY(read_text(reader, &setting.key));
    MU_TRY(mu_reader_u32(reader, &setting.type));
    setting.value = *reader;
    MU_TRY(skip_values(reader, setting.type, 1, 0));
    setting.value.left -= reader->left;
    MU_TRY(MU_RESERVE(out->settings, out->setting_capacity, out->setting_count + 1));
    out->settings[out->setting_count++] = setting;
    return MU_OK;
}

static mu_status read_tensor(mu_reader *reader, mu_gguf *out) {
    mu_gguf_tensor tensor = {.shape = {1, 1, 1, 1}};
    mu_reader name;
    MU_TRY(read_text(reader, &name));
    copy_text(name, tensor.name, sizeof tensor.name);
    MU_TRY(mu_reader_u32(reader, &tensor.rank));
    if (tensor.rank > MU_GGUF_RANK)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s: it has %" PRIu32 " dimensions", tensor.name,
                        tensor.rank);
    for (uint32_t i = 0; i < tensor.rank; i++)
        MU_TRY(mu_reader_u64(reader, &tensor.shape[i]));
    MU_TRY(mu_reader_u32(reader, &tensor.type));
    MU_TRY(mu_reader_u64(reader, &tensor.offset));
    MU_TRY(MU_RESERVE(out->tensors, out->tensor_capacity, out->tensor_count + 1));
    out->tensors[out->tensor_count++] = tensor;
    return MU_OK;
}

static mu_status read_version(mu_reader *reader) {
    const void *magic = NULL;
    uint32_t version = 0;
    MU_TRY(mu_reader_array(reader, 4, 1, &magic));
    if (memcmp(magic, "GGUF", 4) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it is not a GGUF file; an unfinished download may be a pointer or a page");
    MU_TRY(mu_reader_u32(reader, &version));
    if (version == 2 || version == 3)
        return MU_OK;
    if ((version & 0xFFFF) == 0)
        return MU_ERROR(MU_UNIMPLEMENTED, "it is big-endian");
    return MU_ERROR(MU_UNIMPLEMENTED, "it has version %" PRIu32 " of GGUF, and not 2 or 3",
                    version);
}

/* DATA_LOSS if the bytes end too soon. */
static mu_status parse(mu_reader *reader, mu_gguf *out) {
    uint64_t tensors = 0;
    uint64_t settings = 0;
    MU_TRY(read_version(reader));
    MU_TRY(mu_reader_u64(reader, &tensors));
    MU_TRY(mu_reader_u64(reader, &settings));
    if (MU_MAX(tensors, settings) > MU_MAX_GGUF_ENTRIES)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "it claims %" PRIu64 " tensors and %" PRIu64 " settings; the limit is %d",
                        tensors, settings, MU_MAX_GGUF_ENTRIES);
    for (uint64_t i = 1; i <= settings; i++)
        MU_TRY(
            mu_within(read_setting(reader, out), "setting %" PRIu64 " of %" PRIu64, i, settings));
    for (uint64_t i = 1; i <= tensors; i++)
        MU_TRY(mu_within(read_tensor(reader, out), "tensor %" PRIu64 " of %" PRIu64, i, tensors));
    return MU_OK;
}

/* Nothing says how long the header is, so ever more is read until it fits. */
static mu_status read_header(int fd, uint64_t size, mu_gguf *out, uint64_t *length) {
    size_t most = (size_t)MU_MIN(size, (uint64_t)MU_MAX_GGUF_HEADER_BYTES);
    for (size_t taken = MU_MIN(most, FIRST_READ);; taken = MU_MIN(most, 4 * taken)) {
        mu_gguf_clear(out);
        MU_TRY(MU_NEW_ARRAY(out->header, taken));
        MU_TRY(mu_file_read_at(fd, 0, taken, out->header));
        mu_reader reader = mu_reader_of(out->header, taken);
        mu_status status = parse(&reader, out);
        *length = taken - reader.left;
        if (status.code == MU_DATA_LOSS && taken == most && most < size)
            return mu_within(status, "a header may take at most %s", mu_format_bytes(most).text);
        if (status.code != MU_DATA_LOSS || taken == most)
            return status;
    }
}

mu_status mu_gguf_measure(mu_gguf_tensor *tensor) {
    const mu_format_info *type = type_of(tensor->type);
    if (!type)
        return MU_OK;
    if (tensor->shape[0] % type->block_values != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "rows of %" PRIu64 " are not whole blocks of %s",
                        tensor->shape[0], type->name);
    tensor->bytes = tensor->shape[0] / type->block_values;
    for (size_t i = 1; i <= MU_GGUF_RANK; i++)
        if (__builtin_mul_overflow(tensor->bytes,
                                   i < MU_GGUF_RANK ? tensor->shape[i] : type->block_bytes,
                                   &tensor->bytes))
            return MU_ERROR(MU_INVALID_ARGUMENT, "its shape is impossibly large");
    return MU_OK;
}

typedef struct data_area {
    uint64_t start, size, used;
    uint32_t alignment;
} data_area;

static mu_status place(mu_gguf_tensor *tensor, data_area *data) {
    MU_TRY(mu_gguf_measure(tensor));
    if (tensor->offset % data->alignment != 0 || (tensor->offset < data->used && tensor->bytes > 0))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "its offset %" PRIu64 " is unaligned, or inside another tensor",
                        tensor->offset);
    if (tensor->offset > data->size || tensor->bytes > data->size - tensor->offset)
        return MU_ERROR(MU_DATA_LOSS,
                        "truncated: it has %" PRIu64 " bytes from offset %" PRIu64
                        ", and the file's data ends at %" PRIu64,
                        tensor->bytes, tensor->offset, data->size);
    data->used = MU_MAX(data->used, tensor->offset + tensor->bytes);
    tensor->offset += data->start;
    return MU_OK;
}

static int compare_offsets(const void *left, const void *right) {
    uint64_t a = ((const mu_gguf_tensor *)left)->offset;
    uint64_t b = ((const mu_gguf_tensor *)right)->offset;
    return (a > b) - (a < b);
}

mu_status mu_gguf_read(int fd, uint64_t size, mu_gguf *out) {
    data_area data = {.alignment = MU_GGUF_ALIGNMENT};
    MU_TRY(read_header(fd, size, out, &data.start));
    MU_TRY(mu_gguf_number(out, "general.alignment", 1, 1U << 30, &data.alignment));
    out->alignment = data.alignment;
    data.start = mu_round_up(data.start, data.alignment);
    data.size = size - MU_MIN(size, data.start);
    if (out->tensor_count > 0)
        qsort(out->tensors, out->tensor_count, sizeof *out->tensors, compare_offsets);
    for (size_t i = 0; i < out->tensor_count; i++)
        MU_TRY(mu_within(place(&out->tensors[i], &data), "%s", out->tensors[i].name));
    return MU_OK;
}

mu_status mu_gguf_read_table(mu_reader header, mu_gguf *out) {
    MU_TRY(parse(&header, out));
    out->setting_count = 0; /* they are in `header` */
    for (size_t i = 0; i < out->tensor_count; i++)
        MU_TRY(mu_within(mu_gguf_measure(&out->tensors[i]), "%s", out->tensors[i].name));
    return MU_OK;
}

bool mu_gguf_type_is_known(uint32_t type) {
    return type_of(type) != NULL;
}

void mu_gguf_clear(mu_gguf *gguf) {
    free(gguf->header);
    free(gguf->settings);
    free(gguf->tensors);
    *gguf = (mu_gguf){0};
}

static const mu_gguf_setting *find(const mu_gguf *gguf, const char *key) {
    for (size_t i = 0; i < gguf->setting_count; i++) {
        mu_reader own = gguf->settings[i].key;
        if (own.left == strlen(key) && memcmp(own.at, key, own.left) == 0)
            return &gguf->settings[i];
    }
    return NULL;
}

bool mu_gguf_has(const mu_gguf *gguf, const char *key) {
    return find(gguf, key) != NULL;
}

mu_status mu_gguf_bytes(const mu_gguf *gguf, const char *key, mu_reader *out) {
    const mu_gguf_setting *setting = find(gguf, key);
    mu_reader value = setting && setting->type == MU_GGUF_ARRAY ? setting->value : (mu_reader){0};
    uint32_t type = 0;
    if (mu_failed(mu_reader_u32(&value, &type)) || type != MU_GGUF_U8)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is missing, or is not bytes", key);
    return read_text(&value, out);
}

/* UINT64_MAX unless it is a whole number of 0 or more. */
static uint64_t number_of(const mu_gguf_setting *setting) {
    size_t bytes = values[setting->type].bytes;
    int sign = values[setting->type].sign;
    if (sign == 0 || (sign < 0 && setting->value.at[bytes - 1] > INT8_MAX))
        return UINT64_MAX;
    uint64_t number = 0;
    while (bytes-- > 0)
        number = number << 8 | setting->value.at[bytes];
    return number;
}

mu_status mu_gguf_number(const mu_gguf *gguf, const char *key, uint32_t least, uint32_t most,
                         uint32_t *out) {
    const mu_gguf_setting *setting = find(gguf, key);
    uint64_t number = setting ? number_of(setting) : *out;
    if (number < least || number > most)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is %s a number from %" PRIu32 " to %" PRIu32, key,
                        setting ? "not" : "missing, and must be", least, most);
    *out = (uint32_t)number;
    return MU_OK;
}

mu_status mu_gguf_text(const mu_gguf *gguf, const char *key, char *out, size_t size) {
    const mu_gguf_setting *setting = find(gguf, key);
    if (!setting || setting->type != MU_GGUF_TEXT)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s is missing, or is not text", key);
    mu_reader value = setting->value;
    mu_reader text;
    MU_TRY(read_text(&value, &text));
    copy_text(text, out, size);
    return MU_OK;
}
