#include "support/wire.h"

#include "support/input.h"

#define LARGEST_NUMBER ((1U << 29) - 1)

static bool take_varint(mu_reader *message, uint64_t *out) {
    *out = 0;
    for (unsigned shift = 0; shift < 64 && message->left > 0; shift += 7) {
        uint8_t byte = *message->at++;
        message->left--;
        *out |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool take_value(mu_reader *message, wire_field *out) {
    uint32_t narrow = 0;
    const void *bytes = NULL;
    switch (out->type) {
    case WIRE_VARINT:
        return take_varint(message, &out->value);
    case WIRE_64_BITS:
        return !mu_failed(mu_reader_u64(message, &out->value));
    case WIRE_32_BITS:
        if (mu_failed(mu_reader_u32(message, &narrow)))
            return false;
        out->value = narrow;
        return true;
    case WIRE_BYTES:
        if (!take_varint(message, &out->value) || out->value > message->left)
            return false;
        MUST(mu_reader_array(message, out->value, 1, &bytes));
        out->bytes = mu_reader_of(bytes, out->value);
        return true;
    }
    return false;
}

bool take_field(mu_reader *message, wire_field *out) {
    uint64_t tag = 0;
    if (!take_varint(message, &tag) || tag >> 3 == 0 || tag >> 3 > LARGEST_NUMBER)
        return false;
    *out = (wire_field){.number = (uint32_t)(tag >> 3), .type = (wire_type)(tag & 7)};
    return take_value(message, out);
}

wire_field find_field(mu_reader message, uint32_t number) {
    for (wire_field field; take_field(&message, &field);)
        if (field.number == number)
            return field;
    return (wire_field){0};
}

static void add_varint(mu_buffer *out, uint64_t value) {
    uint8_t bytes[10];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    add_bytes(out, bytes, size);
}

void add_field(mu_buffer *out, wire_field field) {
    add_varint(out, (uint64_t)field.number << 3 | field.type);
    if (field.type == WIRE_VARINT) {
        add_varint(out, field.value);
    } else if (field.type == WIRE_BYTES) {
        add_varint(out, field.bytes.left);
        add_bytes(out, field.bytes.at, field.bytes.left);
    } else {
        add_bytes(out, &field.value,
                  field.type == WIRE_64_BITS ? sizeof(uint64_t) : sizeof(uint32_t));
    }
}

void add_number_field(mu_buffer *out, uint32_t number, uint64_t value) {
    add_field(out, (wire_field){number, WIRE_VARINT, .value = value});
}

void add_bytes_field(mu_buffer *out, uint32_t number, mu_reader bytes) {
    add_field(out, (wire_field){number, WIRE_BYTES, .bytes = bytes});
}

void wrap_in_field(mu_buffer *message, uint32_t number) {
    MU_SCOPED(mu_buffer_clear) mu_buffer inner = *message;
    *message = (mu_buffer){0};
    add_bytes_field(message, number, contents_of(&inner));
}
