#include "tensor/json.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/roots.h"

mu_status mu_refuse_lfs_pointer(const void *start, size_t size) {
    static const char mark[] = "version https://git-lfs";
    if (memmem(start, MU_MIN(size, 2 * sizeof mark), mark, strlen(mark)))
        return MU_ERROR(MU_DATA_LOSS, "a Git LFS pointer is in place of the file; fetch the real "
                                      "one with 'git lfs pull'");
    return MU_OK;
}

/* Python writes NaN and Infinity, which JSON lacks. Each becomes an empty array of the same width,
 * so that no setting can take it for a number, and errors keep their columns. */
static void blank_non_finite(char *text) {
    static const char *const literals[] = {"NaN", "Infinity", "-Infinity"};
    bool quoted = false;
    for (char *at = text; *at; at++) {
        if (*at == '"')
            quoted = !quoted;
        else if (*at == '\\' && at[1])
            at++;
        for (size_t i = 0; !quoted && i < MU_COUNT(literals); i++) {
            if (*at == *literals[i] && mu_text_starts_with(at, literals[i])) {
                memset(at, ' ', strlen(literals[i]));
                at[0] = '[';
                at[1] = ']';
            }
        }
    }
}

static mu_status parse_object(char *text, json_t **out) {
    MU_TRY(mu_refuse_lfs_pointer(text, strlen(text)));
    blank_non_finite(text);
    json_error_t error;
    MU_SCOPED(json_t_drop) json_t *value = json_loads(text, JSON_DECODE_INT_AS_REAL, &error);
    if (!value)
        return MU_ERROR(MU_INVALID_ARGUMENT, "not valid JSON at line %d: %s", error.line,
                        error.text);
    if (!json_is_object(value))
        return MU_ERROR(MU_INVALID_ARGUMENT, "not a JSON object");
    *out = MU_TAKE(value);
    return MU_OK;
}

mu_status mu_json_read(const mu_strings *roots, const char *folder, const char *name, size_t limit,
                       json_t **out) {
    mu_path path;
    MU_TRY(mu_roots_file(roots, folder, name, &path));
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_within(mu_file_read_text(path.text, limit, &text), "%s", name));
    return mu_within(parse_object(text, out), "%s/%s", folder, name);
}
