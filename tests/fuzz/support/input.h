/* Taking an input apart, and putting a seed together. Any bytes will do: what is missing is empty.
 */
#ifndef MU_FUZZ_INPUT_H
#define MU_FUZZ_INPUT_H

#include "support/fuzz.h"

/* Ends a piece. Unlike a length, it stays true when a mutation adds or removes bytes. */
#define CUT "\n=8<=\n"

/* One byte as a number below `count`. A seed gives it as a digit. */
size_t take_choice(mu_reader *input, size_t count);

/* The next piece; or a copy of just its size, so that a read past its end is caught. The caller
 * frees a copy. */
mu_reader take_piece(mu_reader *input);
char *take_text(mu_reader *input);
mu_blob *take_blob(mu_reader *input);

static inline mu_reader contents_of(const mu_buffer *buffer) {
    return mu_reader_of(mu_buffer_data(buffer), buffer->size);
}

bool are_same(mu_reader a, mu_reader b);

void add_bytes(mu_buffer *out, const void *bytes, size_t size);
void add_text(mu_buffer *out, const char *text);
void add_format(mu_buffer *out, const char *format, ...) MU_PRINTF(2, 3);
void add_piece(mu_buffer *out, const void *bytes, size_t size);

/* Adds `size` bytes, going round and round `pattern`; or zeros if that is empty. */
void add_repeated(mu_buffer *out, mu_reader pattern, size_t size);

#endif
