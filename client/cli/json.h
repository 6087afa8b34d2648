/* Control messages as JSON for scripts: fields keep their proto names, numbers are numbers, NaN
 * and infinity are null, and the constant WORKER_STATE_ACTIVE is "active". */
#ifndef MU_CLI_JSON_H
#define MU_CLI_JSON_H

#include <jansson.h>

#include "base/memory.h"
#include "messages.h"

MU_DEFINE_DROP(json_t, json_decref);

typedef struct mu_word {
    char text[48];
} mu_word;

/* "active" */
mu_word mu_enum_word(const ProtobufCEnumDescriptor *type, int value);

/* The reverse. "unspecified" is not a choice. */
MU_MUST_USE mu_status mu_enum_parse(const ProtobufCEnumDescriptor *type, const char *word,
                                    int *out);

/* NULL when memory runs out. */
json_t *mu_json_of(const ProtobufCMessage *message);

/* Takes `json`, which may be that NULL, and prints it to standard output. */
MU_MUST_USE mu_status mu_json_print(json_t *json);

/* The same, on one line. */
MU_MUST_USE mu_status mu_json_print_line(json_t *json);

#endif
