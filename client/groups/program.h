/* What a group's members run. Its words are bytes on the wire, since they need not be text. */
#ifndef MU_CLIENT_GROUPS_PROGRAM_H
#define MU_CLIENT_GROUPS_PROGRAM_H

#include "base/status.h"
#include "base/strings.h"
#include "messages.h"

/* `program` may be NULL, which fails. */
MU_MUST_USE mu_status mu_program_check(const mu_pb_program *program);

/* The same but for its size, for one to which the coordinator has added its variables. */
MU_MUST_USE mu_status mu_program_check_form(const mu_pb_program *program);

typedef struct mu_program_text {
    char text[320];
} mu_program_text;

/* One printable line, without its variables, which may be secret. A long one is cut short. */
mu_program_text mu_program_describe(const mu_pb_program *program);

/* Adds each to `out`. */
MU_MUST_USE mu_status mu_words_read(const ProtobufCBinaryData *words, size_t count,
                                    mu_strings *out);

/* Words that borrow from `items`. The caller frees `*out`. */
MU_MUST_USE mu_status mu_words_lend(char *const *items, size_t count, ProtobufCBinaryData **out);

/* Adds "NAME=a,b,c". */
MU_MUST_USE mu_status mu_variables_add_list(mu_strings *variables, const char *name,
                                            const mu_strings *items);

#endif
