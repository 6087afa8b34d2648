/* Control messages as JSON for scripts: fields keep their proto names, numbers are numbers, NaN
 * and infinity are null, and the constant WORKER_STATE_ACTIVE is "active". */
#ifndef MU_RPC_JSON_H
#define MU_RPC_JSON_H

#include "messages.h"
#include "tensor/json.h"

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

/* Takes `json`, which may be that NULL, and writes it with a line end. `style` has Jansson's flags.
 */
MU_MUST_USE mu_status mu_json_write(FILE *file, json_t *json, size_t style);

/* The same to standard output: for people, and on one line. */
MU_MUST_USE mu_status mu_json_print(json_t *json);
MU_MUST_USE mu_status mu_json_print_line(json_t *json);

#endif
