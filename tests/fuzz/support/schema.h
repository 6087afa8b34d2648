/* Every method, and the fields of its messages. They come from the descriptors that reflection
 * serves, which unlike protobuf-c's have the payloads too. All of it lasts until the exit. */
#ifndef MU_FUZZ_SCHEMA_H
#define MU_FUZZ_SCHEMA_H

#include "rpc/method.h"
#include "support/wire.h"

typedef enum field_kind {
    FIELD_INTEGER,
    FIELD_REAL,
    FIELD_TEXT,
    FIELD_BYTES,
    FIELD_MESSAGE,
} field_kind;

typedef struct field_type {
    const char *name;
    uint32_t number;
    field_kind kind;
    wire_type wire;
    const struct message_type *message; /* of FIELD_MESSAGE */
} field_type;

/* Zeroed has no fields. */
typedef struct message_type {
    const char *name;
    field_type *fields;
    size_t count, capacity;
} message_type;

void declare_field(message_type *type, field_type field);

/* NULL unless `type` has a field of that number and wire type. */
const field_type *type_of_field(const message_type *type, const wire_field *field);

typedef struct method_type {
    const mu_service *service;
    const mu_method *method;
    /* As fields of an input. Their numbers come from the method's path, so a corpus outlives the
     * adding of another. */
    field_type request, reply;
} method_type;

const method_type *list_methods(size_t *count);
const method_type *type_of_method(const mu_method *method);

/* The one whose request or reply has that number, or NULL. */
const method_type *method_numbered(uint32_t number);

#endif
