#include "support/input.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t take_choice(mu_reader *input, size_t count) {
    const void *byte = NULL;
    if (mu_failed(mu_reader_array(input, 1, 1, &byte)))
        return 0;
    return (uint8_t)(*(const uint8_t *)byte - '0') % count;
}

mu_reader take_piece(mu_reader *input) {
    const uint8_t *cut = memmem(input->at, input->left, CUT, strlen(CUT));
    mu_reader piece = mu_reader_of(input->at, cut ? (size_t)(cut - input->at) : input->left);
    MUST(mu_reader_array(input, piece.left + (cut ? strlen(CUT) : 0), 1, &(const void *){NULL}));
    return piece;
}

char *take_text(mu_reader *input) {
    mu_reader piece = take_piece(input);
    char *text = strndup((const char *)piece.at, piece.left);
    CHECK(text);
    return text;
}

mu_blob *take_blob(mu_reader *input) {
    mu_reader piece = take_piece(input);
    mu_blob *blob = NULL;
    MUST(mu_blob_copy(piece.at, piece.left, &blob));
    return blob;
}

bool are_same(mu_reader a, mu_reader b) {
    return a.left == b.left && (a.left == 0 || memcmp(a.at, b.at, a.left) == 0);
}

void add_bytes(mu_buffer *out, const void *bytes, size_t size) {
    MUST(mu_buffer_append(out, bytes, size));
}

void add_text(mu_buffer *out, const char *text) {
    add_bytes(out, text, strlen(text));
}

void add_format(mu_buffer *out, const char *format, ...) {
    MU_SCOPED(mu_free_drop) char *text = NULL;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    CHECK(length >= 0);
    add_bytes(out, text, (size_t)length);
}

void add_piece(mu_buffer *out, const void *bytes, size_t size) {
    add_bytes(out, bytes, size);
    add_text(out, CUT);
}

void add_repeated(mu_buffer *out, mu_reader pattern, size_t size) {
    if (size == 0)
        return;
    uint8_t *room = NULL;
    MUST(mu_buffer_extend(out, size, &room));
    if (pattern.left == 0) {
        memset(room, 0, size);
        return;
    }
    memcpy(room, pattern.at, MU_MIN(pattern.left, size));
    for (size_t done = pattern.left; done < size; done *= 2)
        memcpy(room + done, room, MU_MIN(done, size - done));
}
