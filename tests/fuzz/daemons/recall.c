#include "daemons/recall.h"

#include <stdlib.h>
#include <string.h>

#include "daemons/fence.h"
#include "support/input.h"
#include "support/mutator.h"

typedef struct note {
    const char *name;
    wire_type type;
    uint64_t value;
    char *bytes; /* `value` of them, and a terminator */
} note;

static struct {
    note *items;
    size_t count, capacity;
} notes;

void forget_replies(void) {
    while (notes.count > 0)
        free(notes.items[--notes.count].bytes);
}

static mu_reader reader_of_text(const char *text) {
    return mu_reader_of(text, strlen(text));
}

static const note *find_note(mu_reader name, wire_type type) {
    for (size_t i = notes.count; i-- > 0;)
        if (notes.items[i].type == type && are_same(reader_of_text(notes.items[i].name), name))
            return &notes.items[i];
    return NULL;
}

static void add_note(const char *name, wire_field field) {
    note added = {name, field.type, field.value, NULL};
    if (field.type == WIRE_BYTES) {
        added.value = field.bytes.left;
        MUST(MU_NEW_ARRAY(added.bytes, added.value + 1));
        memcpy(added.bytes, field.bytes.at, added.value);
    }
    MUST(MU_RESERVE(notes.items, notes.capacity, notes.count + 1));
    notes.items[notes.count++] = added;
}

void note_text(const char *name, const char *text) {
    add_note(name, (wire_field){.type = WIRE_BYTES, .bytes = reader_of_text(text)});
}

const char *recall_text(const char *name) {
    const note *found = find_note(reader_of_text(name), WIRE_BYTES);
    return found ? found->bytes : "";
}

/* Other languages' decoders refuse a whole reply for one bad string. */
static void check_text(const field_type *type, mu_reader text) {
    MU_SCOPED(mu_free_drop) char *cleaned = strndup((const char *)text.at, text.left);
    mu_text_clean_lines(cleaned);
    if (!are_same(reader_of_text(cleaned), text))
        MUST(MU_ERROR(MU_DATA_LOSS, "a reply's %s is not printable: %s", type->name, cleaned));
}

/* NOLINTBEGIN(misc-no-recursion): no message type contains itself */

void note_reply(mu_reader reply, const message_type *type) {
    while (reply.left > 0) {
        wire_field field;
        CHECK(take_field(&reply, &field));
        const field_type *known = type_of_field(type, &field);
        if (known && known->kind == FIELD_TEXT)
            check_text(known, field.bytes);
        if (known && known->message)
            note_reply(field.bytes, known->message);
        else if (known)
            add_note(known->name, field);
    }
}

/* A key or a ticket would not survive being confined, so text that needs it is not recalled. */
static const note *find_recalled(const wire_field *field, const field_type *type) {
    if (field->type != WIRE_BYTES)
        return field->value == RECALL ? find_note(reader_of_text(type->name), field->type) : NULL;
    if (field->bytes.left == 0 || *field->bytes.at != RECALL)
        return NULL;
    const note *found =
        find_note(mu_reader_of(field->bytes.at + 1, field->bytes.left - 1), WIRE_BYTES);
    bool safe = found && (type->kind == FIELD_BYTES ||
                          is_confined(mu_reader_of(found->bytes, found->value)));
    return safe ? found : NULL;
}

void add_request(mu_buffer *out, mu_reader request, const message_type *type) {
    for (wire_field field; take_field(&request, &field);) {
        MU_SCOPED(mu_buffer_clear) mu_buffer bytes = {0};
        const field_type *known = type_of_field(type, &field);
        const note *recalled = known && !known->message ? find_recalled(&field, known) : NULL;
        if (known && known->message)
            add_request(&bytes, field.bytes, known->message);
        else if (recalled && recalled->bytes)
            add_bytes(&bytes, recalled->bytes, recalled->value);
        else if (recalled)
            field.value = recalled->value;
        else
            add_confined(&bytes, field.bytes);
        field.bytes = contents_of(&bytes);
        add_field(out, field);
    }
}

/* NOLINTEND(misc-no-recursion) */
