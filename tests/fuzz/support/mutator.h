/* Mutations of an input that is a protobuf message, which mostly leave it one. A fuzzer that
 * declares `input_type` gets them in place of libFuzzer's own. */
#ifndef MU_FUZZ_MUTATOR_H
#define MU_FUZZ_MUTATOR_H

#include "support/schema.h"

/* The fuzzer declares its fields. */
extern message_type input_type;

/* In the text "$NAME" and as a number, this stands for a value that only a reply can tell. */
#define RECALL '$'

/* Adds the field with every text "a", every number 1, and all of the fields inside it. */
void add_example(mu_buffer *out, const field_type *type);

#endif
