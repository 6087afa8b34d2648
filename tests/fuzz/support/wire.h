/* Protobuf's encoding, a field at a time. */
#ifndef MU_FUZZ_WIRE_H
#define MU_FUZZ_WIRE_H

#include "support/fuzz.h"

typedef enum wire_type {
    WIRE_VARINT,
    WIRE_64_BITS,
    WIRE_BYTES,
    WIRE_32_BITS = 5
} wire_type;

typedef struct wire_field {
    uint32_t number;
    wire_type type;
    uint64_t value;
    mu_reader bytes; /* in place of `value`, for WIRE_BYTES */
} wire_field;

/* False at the end, and at anything malformed. */
bool take_field(mu_reader *message, wire_field *out);

/* The first with that number, or zeroed. */
wire_field find_field(mu_reader message, uint32_t number);

void add_field(mu_buffer *out, wire_field field);
void add_number_field(mu_buffer *out, uint32_t number, uint64_t value);
void add_bytes_field(mu_buffer *out, uint32_t number, mu_reader bytes);

/* Makes all that `message` holds one field of a new message. */
void wrap_in_field(mu_buffer *message, uint32_t number);

#endif
