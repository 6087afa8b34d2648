#include "rpc/json.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "rpc/control.h"

mu_word mu_enum_word(const ProtobufCEnumDescriptor *type, int value) {
    const ProtobufCEnumValue *constant = protobuf_c_enum_descriptor_get_value(type, value);
    mu_word word = {"unknown"};
    const char *separator = constant ? strrchr(constant->name, '_') : NULL;
    if (separator)
        MU_SET_TEXT(word.text, separator + 1);
    for (char *at = word.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return word;
}

mu_status mu_enum_parse(const ProtobufCEnumDescriptor *type, const char *word, int *out) {
    char choices[128] = "";
    for (unsigned i = 0; i < type->n_values; i++) {
        mu_word choice = mu_enum_word(type, type->values[i].value);
        if (mu_text_equal(choice.text, "unspecified"))
            continue;
        if (strcasecmp(choice.text, word) == 0) {
            *out = type->values[i].value;
            return MU_OK;
        }
        mu_text_append(choices, sizeof choices, "%s%s", *choices ? ", " : "", choice.text);
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "'%.64s' is not one of %s", word, choices);
}

/* NOLINTBEGIN(misc-no-recursion): no message type contains itself */
static json_t *json_of_value(const ProtobufCFieldDescriptor *field, const void *value) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return mu_json_of(*(ProtobufCMessage *const *)value);
    case PROTOBUF_C_TYPE_STRING:
        return json_string(*(char *const *)value);
    case PROTOBUF_C_TYPE_ENUM:
        return json_string(mu_enum_word(field->descriptor, *(const int *)value).text);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(*(const protobuf_c_boolean *)value);
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(*(const uint32_t *)value);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return json_integer(*(const int64_t *)value);
    case PROTOBUF_C_TYPE_DOUBLE:
        return isfinite(*(const double *)value) ? json_real(*(const double *)value) : json_null();
    default:
        return json_null();
    }
}

static json_t *json_of_field(const ProtobufCMessage *message,
                             const ProtobufCFieldDescriptor *field) {
    mu_field_values values = mu_control_field(message, field);
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return values.count ? json_of_value(field, values.first) : json_null();
    MU_SCOPED(json_t_drop) json_t *array = json_array();
    for (size_t i = 0; i < values.count; i++)
        if (json_array_append_new(
                array, json_of_value(field, (char *)values.first + i * values.stride)) != 0)
            return NULL;
    return MU_TAKE(array);
}

json_t *mu_json_of(const ProtobufCMessage *message) {
    MU_SCOPED(json_t_drop) json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (json_object_set_new(object, field->name, json_of_field(message, field)) != 0)
            return NULL;
    }
    return MU_TAKE(object);
}
/* NOLINTEND(misc-no-recursion) */

mu_status mu_json_write(FILE *file, json_t *json, size_t style) {
    MU_SCOPED(json_t_drop) json_t *owned = json;
    MU_TRY(mu_allocated(owned));
    /* With all 17 digits, 0.9 would be 0.90000000000000002. */
    json_dumpf(owned, file, style | JSON_REAL_PRECISION(15));
    fputc('\n', file);
    return MU_OK;
}

mu_status mu_json_print(json_t *json) {
    return mu_json_write(stdout, json, JSON_INDENT(2));
}

mu_status mu_json_print_line(json_t *json) {
    return mu_json_write(stdout, json, JSON_COMPACT);
}
