#include "support/mutator.h"

#include <math.h>
#include <string.h>

#include "support/input.h"
#include "support/libfuzzer.h"
#include "tensor/checksum.h"

/* By one mutation of a field's bytes. */
enum {
    MOST_GROWTH = 64
};

#define ONE_OF(array) (array)[below(MU_COUNT(array))]

message_type input_type;
static uint64_t dice;

static size_t below(size_t bound) {
    dice = mu_hash_of(&dice, sizeof dice, 0);
    return dice % bound;
}

static bool one_in(size_t chances) {
    return below(chances) == 0;
}

static uint64_t bits_of(double value, wire_type wire) {
    uint64_t bits = 0;
    if (wire == WIRE_64_BITS)
        memcpy(&bits, &value, sizeof value);
    else
        memcpy(&bits, &(float){(float)value}, sizeof(float));
    return bits;
}

/* Limits and the ends of types lie beside powers of two. */
static uint64_t invent_number(const field_type *type) {
    static const double reals[] = {0,    -1,   1e-300, 1e-9,     0.001,     0.5, 1,
                                   1000, 1e30, 1e308,  INFINITY, -INFINITY, NAN};
    static const unsigned powers[] = {8, 10, 12, 16, 20, 31, 32, 40, 63};
    if (type->kind == FIELD_REAL)
        return bits_of(ONE_OF(reals), type->wire);
    if (one_in(2))
        return below(one_in(2) ? 3 : 17);
    if (one_in(3))
        return one_in(2) ? RECALL : UINT64_MAX;
    return (UINT64_C(1) << ONE_OF(powers)) + below(3) - 1;
}

/* Long text has characters of several bytes, so that cutting it short may cut one. */
static void invent_bytes(mu_buffer *out, const field_type *type) {
    static const char *const words[] = {"", "a", "b", "c", "a\nb", "\xFF", "a=1", "127.0.0.1:0"};
    static const char *const fillers[] = {"a", "\xE2\x82\xAC"};
    static const size_t sizes[] = {4, 8, 32, 63, 64, 128, 129, 256, 513};
    const char *filler = ONE_OF(fillers);
    if (one_in(4))
        add_repeated(out, mu_reader_of(filler, strlen(filler)), ONE_OF(sizes));
    else if (one_in(4))
        add_format(out, "%c%s", RECALL, type->name);
    else
        add_text(out, ONE_OF(words));
}

/* NOLINTBEGIN(misc-no-recursion): no message type contains itself */

void add_example(mu_buffer *out, const field_type *type) {
    MU_SCOPED(mu_buffer_clear) mu_buffer bytes = {0};
    for (size_t i = 0; type->message && i < type->message->count; i++)
        add_example(&bytes, &type->message->fields[i]);
    if (!type->message)
        add_text(&bytes, "a");
    add_field(out, (wire_field){type->number, type->wire,
                                type->kind == FIELD_REAL ? bits_of(1, type->wire) : 1,
                                contents_of(&bytes)});
}

static void invent(mu_buffer *out, const field_type *type) {
    MU_SCOPED(mu_buffer_clear) mu_buffer bytes = {0};
    for (size_t i = 0; type->message && i < type->message->count; i++)
        if (!one_in(3))
            (one_in(3) ? invent : add_example)(&bytes, &type->message->fields[i]);
    if (!type->message)
        invent_bytes(&bytes, type);
    add_field(out,
              (wire_field){type->number, type->wire, invent_number(type), contents_of(&bytes)});
}

static void mutate_bytes(mu_buffer *out, mu_reader bytes) {
    MU_SCOPED(mu_buffer_clear) mu_buffer room = {0};
    add_repeated(&room, bytes, bytes.left + MOST_GROWTH);
    uint8_t *data = mu_buffer_data(&room);
    add_bytes(out, data, LLVMFuzzerMutate(data, bytes.left, room.size));
}

static void mutate_message(mu_buffer *out, mu_reader message, const message_type *type);

/* `type` may be NULL. */
static void mutate_field(mu_buffer *out, wire_field field, const field_type *type) {
    if (type && !type->message && one_in(2)) {
        invent(out, type);
        return;
    }
    MU_SCOPED(mu_buffer_clear) mu_buffer bytes = {0};
    if (type && type->message && !one_in(16))
        mutate_message(&bytes, field.bytes, type->message);
    else if (field.type == WIRE_BYTES)
        mutate_bytes(&bytes, field.bytes);
    else
        LLVMFuzzerMutate((uint8_t *)&field.value, sizeof field.value, sizeof field.value);
    field.bytes = contents_of(&bytes);
    add_field(out, field);
}

static size_t count_fields(mu_reader message) {
    size_t count = 0;
    while (take_field(&message, &(wire_field){0}))
        count++;
    return count;
}

/* Moves as many of them as there are. */
static void move_fields(mu_buffer *out, mu_reader *message, size_t count) {
    for (wire_field field; count > 0 && take_field(message, &field); count--)
        add_field(out, field);
}

static void mutate_message(mu_buffer *out, mu_reader message, const message_type *type) {
    size_t count = count_fields(message);
    if (count == 0 || one_in(4)) {
        /* The last value of a field is the one that counts. */
        move_fields(out, &message, one_in(2) ? count : below(count + 1));
        if (type->count > 0)
            invent(out, &type->fields[below(type->count)]);
    } else {
        wire_field field;
        move_fields(out, &message, below(count));
        CHECK(take_field(&message, &field));
        if (one_in(8))
            add_field(out, field);
        if (!one_in(8))
            mutate_field(out, field, type_of_field(type, &field));
    }
    move_fields(out, &message, count);
}

/* NOLINTEND(misc-no-recursion) */

/* libFuzzer takes a size of 0 to mean that it must try again. */
static size_t deliver(const mu_buffer *result, uint8_t *out, size_t capacity) {
    if (result->size == 0 || result->size > capacity)
        return 0;
    memcpy(out, mu_buffer_data(result), result->size);
    return result->size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    MU_SCOPED(mu_buffer_clear) mu_buffer result = {0};
    dice = seed;
    mutate_message(&result, mu_reader_of(data, size), &input_type);
    return deliver(&result, data, capacity);
}

/* The start of one, and then the end of the other. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t capacity, unsigned seed) {
    MU_SCOPED(mu_buffer_clear) mu_buffer result = {0};
    mu_reader head = mu_reader_of(first, first_size);
    mu_reader tail = mu_reader_of(second, second_size);
    dice = seed;
    move_fields(&result, &head, below(count_fields(head) + 1));
    for (size_t skipped = below(count_fields(tail) + 1); skipped > 0; skipped--)
        take_field(&tail, &(wire_field){0});
    move_fields(&result, &tail, SIZE_MAX);
    return deliver(&result, out, capacity);
}
