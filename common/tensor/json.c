#include "tensor/json.h"

#include <errno.h>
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

/* Jansson reports a failed allocation as bad syntax, or with no reason, so errno has to tell. */
static mu_status parse(const char *text, size_t size, size_t flags, json_t **out) {
    json_error_t error;
    errno = 0;
    *out = json_loadb(text, size, flags, &error);
    if (*out || errno == ENOMEM)
        return mu_allocated(*out);
    return MU_ERROR(MU_INVALID_ARGUMENT, "not valid JSON at line %d: %s", error.line, error.text);
}

static mu_status parse_object(char *text, json_t **out) {
    MU_TRY(mu_refuse_lfs_pointer(text, strlen(text)));
    blank_non_finite(text);
    MU_SCOPED(json_t_drop) json_t *value = NULL;
    MU_TRY(parse(text, strlen(text), JSON_DECODE_INT_AS_REAL, &value));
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

mu_status mu_json_parse(const char *text, size_t size, json_t **out) {
    return parse(text, size, JSON_REJECT_DUPLICATES, out);
}

mu_status mu_json_put(json_t *object, const char *key, json_t *value) {
    return mu_allocated(json_object_set_new(object, key, value) == 0 ? object : NULL);
}

json_t *mu_json_of_sizes(const uint64_t *sizes, size_t count) {
    MU_SCOPED(json_t_drop) json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(list, json_integer((json_int_t)sizes[i])) != 0)
            return NULL;
    return MU_TAKE(list);
}

bool mu_json_take_sizes(const json_t *list, size_t most, uint64_t *out, size_t *count) {
    *count = json_array_size(list);
    if (!json_is_array(list) || *count > most)
        return false;
    for (size_t i = 0; i < *count; i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            return false;
        out[i] = (uint64_t)json_integer_value(number);
    }
    return true;
}
