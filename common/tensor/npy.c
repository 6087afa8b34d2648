#include "tensor/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    LENGTH_AT = MAGIC_BYTES + 2, /* after the version */
    ALIGNMENT = 64,
    WORD_SIZE = 32,
};

static const char *const codes[MU_DTYPES] = {
    [MU_F16] = "f2", [MU_F32] = "f4", [MU_F64] = "f8", [MU_I8] = "i1",
    [MU_I16] = "i2", [MU_I32] = "i4", [MU_I64] = "i8", [MU_U8] = "u1",
    [MU_U16] = "u2", [MU_U32] = "u4", [MU_U64] = "u8", [MU_BOOL] = "b1",
};

static const struct {
    char kind;
    const char *name;
} foreign_kinds[] = {
    {'O', "Python objects"}, {'c', "complex numbers"}, {'U', "text"},         {'S', "text"},
    {'M', "dates"},          {'m', "durations"},       {'f', "long doubles"},
};

bool mu_npy_has_dtype(mu_dtype dtype) {
    return (size_t)dtype < MU_COUNT(codes) && codes[dtype];
}

static size_t length_bytes(const char *header) {
    return header[MAGIC_BYTES] == 1 ? 2 : 4;
}

static mu_status malformed(void) {
    return MU_ERROR(MU_INVALID_ARGUMENT, "its .npy header is malformed");
}

mu_status mu_npy_header_size(const char prefix[static MU_NPY_PREFIX_BYTES], size_t *out) {
    if (memcmp(prefix, MAGIC, MAGIC_BYTES) != 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is not in NumPy's .npy format");
    uint8_t version = (uint8_t)prefix[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it is in version %u of .npy, and not 1 to 3",
                        version);
    uint32_t length = 0;
    memcpy(&length, prefix + LENGTH_AT, length_bytes(prefix));
    *out = LENGTH_AT + length_bytes(prefix) + length;
    if (*out > MU_NPY_MAX_HEADER)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its .npy header takes more than %d bytes",
                        MU_NPY_MAX_HEADER);
    return *out < MU_NPY_PREFIX_BYTES ? malformed() : MU_OK;
}

/* What is left of the header's Python literal. Each take_ passes over white space first. */
typedef struct literal {
    const char *at, *end;
} literal;

static void skip_space(literal *in) {
    while (in->at < in->end && isspace((unsigned char)*in->at))
        in->at++;
}

static bool take_token(literal *in, const char *token) {
    skip_space(in);
    size_t length = strlen(token);
    if ((size_t)(in->end - in->at) < length || memcmp(in->at, token, length) != 0)
        return false;
    in->at += length;
    return true;
}

static bool take_string(literal *in, char out[static WORD_SIZE]) {
    if (!take_token(in, "'") && !take_token(in, "\""))
        return false;
    const char *close = memchr(in->at, in->at[-1], (size_t)(in->end - in->at));
    if (!close || close - in->at >= WORD_SIZE)
        return false;
    *(char *)mempcpy(out, in->at, (size_t)(close - in->at)) = '\0';
    in->at = close + 1;
    return true;
}

static bool take_number(literal *in, uint64_t *out) {
    skip_space(in);
    const char *first = in->at;
    for (*out = 0; in->at < in->end && isdigit((unsigned char)*in->at); in->at++)
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, *in->at - '0', out))
            return false;
    return in->at > first;
}

static mu_status refuse_type(const char *descr) {
    const char *name = "values";
    for (size_t i = 0; i < MU_COUNT(foreign_kinds); i++)
        if (foreign_kinds[i].kind == descr[1])
            name = foreign_kinds[i].name;
    return MU_ERROR(MU_INVALID_ARGUMENT, "it holds %s of the type '%s', which cannot be trained",
                    name, descr);
}

static mu_status parse_type(literal *in, mu_npy *out) {
    if (take_token(in, "["))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it holds records, which cannot be trained");
    char descr[WORD_SIZE];
    if (!take_string(in, descr) || !*descr || !strchr("<>|=", *descr))
        return malformed();
    for (mu_dtype dtype = MU_F32; dtype < MU_COUNT(codes); dtype++) {
        if (codes[dtype] && mu_text_equal(descr + 1, codes[dtype])) {
            out->dtype = dtype;
            out->big_endian = *descr == '>' && mu_dtype_lookup(dtype)->bytes > 1;
            return MU_OK;
        }
    }
    return refuse_type(descr);
}

static mu_status parse_order(literal *in, mu_npy *out) {
    out->by_columns = take_token(in, "True");
    return out->by_columns || take_token(in, "False") ? MU_OK : malformed();
}

static mu_status parse_shape(literal *in, mu_npy *out) {
    if (!take_token(in, "("))
        return malformed();
    for (bool more = true; !take_token(in, ")"); more = take_token(in, ",")) {
        uint64_t size = 0;
        if (!more || !take_number(in, &size))
            return malformed();
        if (out->rank == MU_MAX_RANK)
            return MU_ERROR(MU_INVALID_ARGUMENT, "it has more than %d dimensions", MU_MAX_RANK);
        out->shape[out->rank++] = size;
    }
    return MU_OK;
}

static const struct {
    const char *key;
    mu_status (*parse)(literal *in, mu_npy *out);
} entries[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

/* `seen` has a bit for each of the entries. */
static mu_status parse_entry(literal *in, unsigned *seen, mu_npy *out) {
    char key[WORD_SIZE];
    if (!take_string(in, key) || !take_token(in, ":"))
        return malformed();
    for (size_t i = 0; i < MU_COUNT(entries); i++) {
        if (mu_text_equal(key, entries[i].key) && !(*seen & 1U << i)) {
            *seen |= 1U << i;
            return entries[i].parse(in, out);
        }
    }
    return malformed();
}

static mu_status parse_dictionary(literal *in, mu_npy *out) {
    unsigned seen = 0;
    if (!take_token(in, "{"))
        return malformed();
    for (bool more = true; !take_token(in, "}"); more = take_token(in, ","))
        MU_TRY(more ? parse_entry(in, &seen, out) : malformed());
    skip_space(in);
    return in->at == in->end && seen == (1U << MU_COUNT(entries)) - 1 ? MU_OK : malformed();
}

static mu_status measure(mu_npy *array) {
    if (!mu_shape_measure(array->shape, array->rank, mu_dtype_lookup(array->dtype)->bytes,
                          &array->bytes))
        return MU_ERROR(MU_INVALID_ARGUMENT, "its shape is impossibly large");
    size_t long_axes = 0;
    for (size_t i = 0; i < array->rank; i++)
        long_axes += array->shape[i] > 1;
    array->by_columns &= long_axes > 1;
    return MU_OK;
}

mu_status mu_npy_parse(const char *header, size_t size, mu_npy *out) {
    size_t needed = MU_NPY_PREFIX_BYTES;
    if (size >= needed)
        MU_TRY(mu_npy_header_size(header, &needed));
    if (size < needed)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its .npy header is cut short");
    *out = (mu_npy){0};
    MU_TRY(parse_dictionary(&(literal){header + LENGTH_AT + length_bytes(header), header + needed},
                            out));
    return measure(out);
}

static void copy_value(const char *value, size_t width, bool reversed, char *out) {
    for (size_t i = 0; i < width; i++)
        out[i] = value[reversed ? width - 1 - i : i];
}

void mu_npy_straighten(const mu_npy *array, const void *values, void *out) {
    size_t width = mu_dtype_lookup(array->dtype)->bytes;
    uint64_t strides[MU_MAX_RANK];
    uint64_t index[MU_MAX_RANK] = {0};
    for (size_t i = 0, stride = width; i < array->rank; i++) {
        size_t axis = array->by_columns ? i : array->rank - 1 - i;
        strides[axis] = stride;
        stride *= array->shape[axis];
    }
    for (uint64_t from = 0, to = 0; to < array->bytes; to += width) {
        copy_value((const char *)values + from, width, array->big_endian, (char *)out + to);
        for (size_t axis = array->rank; axis-- > 0;) {
            from += strides[axis];
            if (++index[axis] < array->shape[axis])
                break;
            from -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
}

mu_npy_header mu_npy_write_header(mu_dtype dtype, const uint64_t *shape, size_t rank) {
    mu_npy_header header = {.bytes = MAGIC "\1"};
    size_t start = LENGTH_AT + length_bytes(header.bytes);
    char *text = header.bytes + start;
    size_t room = sizeof header.bytes - start;
    mu_text_append(text, room, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                   mu_dtype_lookup(dtype)->bytes > 1 ? '<' : '|', codes[dtype]);
    for (size_t i = 0; i < rank; i++)
        mu_text_append(text, room, "%s%" PRIu64, i ? ", " : "", shape[i]);
    mu_text_append(text, room, "%s), }", rank == 1 ? "," : "");

    size_t end = start + strlen(text);
    header.size = (end / ALIGNMENT + 1) * ALIGNMENT;
    memset(header.bytes + end, ' ', header.size - end);
    header.bytes[header.size - 1] = '\n';
    memcpy(header.bytes + LENGTH_AT, &(uint16_t){(uint16_t)(header.size - start)},
           sizeof(uint16_t));
    return header;
}
