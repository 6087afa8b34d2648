#include "client/groups/program.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* It leaves room in a message for the variables that the daemons add. */
#define MAX_PROGRAM_BYTES (512 * MU_KIB)

/* An empty word has no data. */
static const char *text_of(ProtobufCBinaryData word) {
    return word.len ? (const char *)word.data : "";
}

static mu_status check_words(const ProtobufCBinaryData *words, size_t count, const char *what) {
    for (size_t i = 0; i < count; i++)
        if (memchr(text_of(words[i]), '\0', words[i].len))
            return MU_ERROR(MU_INVALID_ARGUMENT, "%s may not have a zero byte in it", what);
    return MU_OK;
}

static mu_status check_variable(ProtobufCBinaryData word) {
    const char *text = text_of(word);
    if (!memchr(text, '=', word.len) || *text == '=')
        return MU_ERROR(MU_INVALID_ARGUMENT, "the variable '%.*s' is not NAME=VALUE",
                        (int)MU_MIN(word.len, 40), text);
    return MU_OK;
}

mu_status mu_program_check_form(const mu_pb_program *program) {
    if (!program || program->n_arguments == 0 || program->arguments[0].len == 0 ||
        program->kind < MU_PB_PROGRAM_KIND_COMMAND || program->kind > MU_PB_PROGRAM_KIND_PYTHON)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a group needs a command or a library to run");
    MU_TRY(check_words(program->arguments, program->n_arguments, "an argument"));
    MU_TRY(check_words(program->interpreters, program->n_interpreters, "an interpreter"));
    MU_TRY(check_words(program->variables, program->n_variables, "a variable"));
    for (size_t i = 0; i < program->n_variables; i++)
        MU_TRY(check_variable(program->variables[i]));
    return check_words(&program->folder, 1, "a folder");
}

mu_status mu_program_check(const mu_pb_program *program) {
    MU_TRY(mu_program_check_form(program));
    if (protobuf_c_message_get_packed_size(&program->base) > MAX_PROGRAM_BYTES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a command and its variables may take at most %s",
                        mu_format_bytes(MAX_PROGRAM_BYTES).text);
    return MU_OK;
}

mu_program_text mu_program_describe(const mu_pb_program *program) {
    if (program->kind == MU_PB_PROGRAM_KIND_PYTHON)
        return (mu_program_text){"Python functions"};
    mu_program_text out = {""};
    if (program->kind == MU_PB_PROGRAM_KIND_LIBRARY)
        MU_SET_TEXT(out.text, "functions of");
    for (size_t i = 0; i < program->n_arguments; i++) {
        ProtobufCBinaryData word = program->arguments[i];
        const char *quote = word.len == 0 || memchr(word.data, ' ', word.len) ? "'" : "";
        mu_text_append(out.text, sizeof out.text, "%s%s%.*s%s", *out.text ? " " : "", quote,
                       (int)word.len, text_of(word), quote);
    }
    mu_text_clean(out.text);
    return out;
}

mu_status mu_words_read(const ProtobufCBinaryData *words, size_t count, mu_strings *out) {
    for (size_t i = 0; i < count; i++)
        MU_TRY(mu_strings_format(out, "%.*s", (int)words[i].len, text_of(words[i])));
    return MU_OK;
}

mu_status mu_words_lend(char *const *items, size_t count, ProtobufCBinaryData **out) {
    MU_TRY(MU_NEW_ARRAY(*out, count));
    for (size_t i = 0; i < count; i++)
        (*out)[i] = (ProtobufCBinaryData){strlen(items[i]), (uint8_t *)items[i]};
    return MU_OK;
}

mu_status mu_variables_add_list(mu_strings *variables, const char *name, const mu_strings *items) {
    char list[8 * MU_KIB] = ""; /* more than a Hello or a token holds */
    for (size_t i = 0; i < items->count; i++)
        mu_text_append(list, sizeof list, "%s%s", i ? "," : "", items->items[i]);
    return mu_strings_format(variables, "%s=%s", name, list);
}
