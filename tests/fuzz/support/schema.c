#include "support/schema.h"

#include <string.h>

#include "services.h"
#include "tensor/checksum.h"

enum {
    MOST_TYPES = 1024,
    FIRST_METHOD_NUMBER = 16,
    METHOD_NUMBERS = 1 << 27
};

/* The numbers in descriptor.proto. */
enum {
    NAME = 1,
    FILE_PACKAGE = 2,
    FILE_MESSAGE = 4,
    FILE_SERVICE = 6,
    MESSAGE_FIELD = 2,
    MESSAGE_NESTED = 3,
    FIELD_NUMBER = 3,
    FIELD_TYPE = 5,
    FIELD_TYPE_NAME = 6,
    SERVICE_METHOD = 2,
    METHOD_INPUT = 2,
    METHOD_OUTPUT = 3,
};

/* By FieldDescriptorProto.Type. The others are varints. */
static const struct {
    field_kind kind;
    wire_type wire;
} encodings[19] = {
    [1] = {FIELD_REAL, WIRE_64_BITS},     [2] = {FIELD_REAL, WIRE_32_BITS},
    [6] = {FIELD_INTEGER, WIRE_64_BITS},  [7] = {FIELD_INTEGER, WIRE_32_BITS},
    [9] = {FIELD_TEXT, WIRE_BYTES},       [11] = {FIELD_MESSAGE, WIRE_BYTES},
    [12] = {FIELD_BYTES, WIRE_BYTES},     [15] = {FIELD_INTEGER, WIRE_32_BITS},
    [16] = {FIELD_INTEGER, WIRE_64_BITS},
};

static const mu_service *const services[] = {
    &mu_rpc_coordinator,
    &mu_rpc_worker,
    &mu_rpc_peer,
    &mu_rpc_flwr_proto_flower_service,
    &mu_rpc_xgboost_collective_federated_federated,
    &mu_rpc_xgboost_federated_federated,
    &mu_rpc_health_v1_health,
    &mu_rpc_reflection_v1_server_reflection,
    &mu_rpc_reflection_v1alpha_server_reflection,
};

static struct {
    mu_strings names;
    message_type types[MOST_TYPES];
    size_t type_count;
    method_type *methods;
    size_t method_count, method_capacity;
} schema;

void declare_field(message_type *type, field_type field) {
    MUST(MU_RESERVE(type->fields, type->capacity, type->count + 1));
    type->fields[type->count++] = field;
}

const field_type *type_of_field(const message_type *type, const wire_field *field) {
    for (size_t i = 0; i < type->count; i++)
        if (type->fields[i].number == field->number && type->fields[i].wire == field->type)
            return &type->fields[i];
    return NULL;
}

/* The text of a descriptor's field, after `scope` and `joint`. */
static const char *name_in(mu_reader descriptor, uint32_t number, const char *scope,
                           const char *joint) {
    mu_reader text = find_field(descriptor, number).bytes;
    MUST(mu_strings_format(&schema.names, "%s%s%.*s", scope, joint, (int)text.left, text.at));
    return schema.names.items[schema.names.count - 1];
}

/* A field may name a type before that is declared. */
static message_type *type_named(const char *name) {
    for (size_t i = 0; i < schema.type_count; i++)
        if (mu_text_equal(schema.types[i].name, name))
            return &schema.types[i];
    CHECK(schema.type_count < MOST_TYPES);
    schema.types[schema.type_count].name = name;
    return &schema.types[schema.type_count++];
}

static field_type read_field(mu_reader descriptor) {
    uint64_t type = find_field(descriptor, FIELD_TYPE).value;
    CHECK(type < MU_COUNT(encodings));
    field_type field = {name_in(descriptor, NAME, "", ""),
                        (uint32_t)find_field(descriptor, FIELD_NUMBER).value, encodings[type].kind,
                        encodings[type].wire, NULL};
    if (field.kind == FIELD_MESSAGE)
        field.message = type_named(name_in(descriptor, FIELD_TYPE_NAME, "", ""));
    return field;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the protos nest */
static void read_message(mu_reader descriptor, const char *scope) {
    message_type *type = type_named(name_in(descriptor, NAME, scope, "."));
    for (wire_field part; take_field(&descriptor, &part);) {
        if (part.number == MESSAGE_FIELD)
            declare_field(type, read_field(part.bytes));
        else if (part.number == MESSAGE_NESTED)
            read_message(part.bytes, type->name);
    }
}

static field_type field_for(const mu_method *method, mu_reader descriptor, uint32_t side) {
    uint64_t hash = mu_hash_of(method->path, strlen(method->path), side);
    return (field_type){method->path, (uint32_t)(FIRST_METHOD_NUMBER + hash % METHOD_NUMBERS),
                        FIELD_MESSAGE, WIRE_BYTES, type_named(name_in(descriptor, side, "", ""))};
}

static const mu_service *service_named(const char *name) {
    for (size_t i = 0; i < MU_COUNT(services); i++)
        if (mu_text_equal(services[i]->name, name))
            return services[i];
    report_fault("a service is missing from `services`", __FILE__, __LINE__);
}

/* A generated table has its methods in the order of their descriptors. */
static void read_service(mu_reader descriptor, const char *package) {
    const mu_service *service = service_named(name_in(descriptor, NAME, package, "."));
    const mu_method *const *method = service->methods;
    for (wire_field part; take_field(&descriptor, &part);) {
        if (part.number != SERVICE_METHOD)
            continue;
        MUST(MU_RESERVE(schema.methods, schema.method_capacity, schema.method_count + 1));
        schema.methods[schema.method_count++] =
            (method_type){service, *method, field_for(*method, part.bytes, METHOD_INPUT),
                          field_for(*method, part.bytes, METHOD_OUTPUT)};
        method++;
    }
}

static void read_file(mu_reader descriptor) {
    const char *scope = name_in(descriptor, FILE_PACKAGE, "", ".");
    for (wire_field part; take_field(&descriptor, &part);) {
        if (part.number == FILE_MESSAGE)
            read_message(part.bytes, scope);
        else if (part.number == FILE_SERVICE)
            read_service(part.bytes, scope + strlen("."));
    }
}

const method_type *list_methods(size_t *count) {
    if (!schema.methods)
        for (size_t i = 0; i < mu_schema_file_count; i++)
            read_file(
                mu_reader_of(mu_schema_files[i].descriptor, mu_schema_files[i].descriptor_size));
    *count = schema.method_count;
    return schema.methods;
}

const method_type *type_of_method(const mu_method *method) {
    const method_type *type = list_methods(&(size_t){0});
    while (type->method != method)
        type++;
    return type;
}

const method_type *method_numbered(uint32_t number) {
    size_t count = 0;
    const method_type *methods = list_methods(&count);
    for (size_t i = 0; i < count; i++)
        if (methods[i].request.number == number || methods[i].reply.number == number)
            return &methods[i];
    return NULL;
}
