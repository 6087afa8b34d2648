#include "tensor/locate.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "tensor/config.h"
#include "tensor/gguf_names.h"
#include "tensor/hub.h"
#include "tensor/roots.h"

bool mu_locate_is_gguf(const char *path) {
    return mu_is_gguf_name(path) && !mu_path_is_folder(path);
}

mu_status mu_locate_trim(const char *path, mu_path *out) {
    MU_TRY(mu_path_format(out, "%s", path));
    char *base = out->text + (mu_path_base(out->text) - out->text);
    if ((mu_text_ends_with(base, ".json") || mu_text_ends_with(base, ".safetensors") ||
         mu_is_gguf_name(base)) &&
        !mu_path_is_folder(path))
        *base = '\0';
    for (size_t end = strlen(out->text); end > 1 && out->text[end - 1] == '/'; end--)
        out->text[end - 1] = '\0';
    return MU_OK;
}

/* Puts back the name that mu_locate_trim took from `path`, if that matters. */
static mu_status keep_gguf_name(const char *path, mu_path *folder) {
    if (!mu_locate_is_gguf(path))
        return MU_OK;
    return mu_path_format(folder, "%s/%s", folder->text, mu_path_base(path));
}

mu_status mu_locate_here(const char *path, mu_path *out) {
    /* Trimming would hide that the file itself is missing. */
    MU_TRY(mu_path_resolve(path, &(mu_path){0}));
    MU_TRY(mu_locate_trim(path, out));
    MU_TRY(mu_path_resolve(*out->text ? out->text : ".", out));
    return keep_gguf_name(path, out);
}

static mu_status find_main_snapshot(const mu_strings *roots, const char *repository, mu_path *out) {
    mu_path path;
    mu_status found = mu_roots_file(roots, repository, "refs/main", &path);
    if (found.code == MU_NOT_FOUND)
        return MU_ERROR(MU_NOT_FOUND, "%s has no refs/main; name one of its snapshots", repository);
    MU_TRY(found);
    MU_SCOPED(mu_free_drop) char *revision = NULL;
    MU_TRY(mu_file_read_text(path.text, NAME_MAX, &revision));
    MU_TRY(mu_path_format(&path, "%s" MU_HUB_SNAPSHOTS "%s", repository, revision));
    return mu_roots_folder(roots, path.text, out);
}

static mu_status locate_absolute(const mu_strings *roots, const char *path, mu_path *out) {
    /* A file's folder is found before links are followed, as a snapshot's files are elsewhere. */
    mu_path folder;
    MU_TRY(mu_locate_trim(path, &folder));
    MU_TRY(mu_roots_folder(roots, folder.text, &folder));
    mu_path config;
    MU_TRY(mu_path_format(&config, "%s/" MU_CONFIG_FILE, folder.text));
    if (mu_hub_is_repository(folder.text) && !mu_path_exists(config.text))
        MU_TRY(find_main_snapshot(roots, folder.text, out));
    else
        *out = folder;
    if (mu_locate_is_gguf(path))
        MU_TRY(mu_roots_file(roots, out->text, mu_path_base(path), &folder));
    return keep_gguf_name(path, out);
}

/* A place that a relative path may mean. */
typedef struct meaning {
    mu_path start;
    const char *rest; /* unless it is empty, `start` is a model and this lies in its folder */
} meaning;

typedef struct meanings {
    meaning *items;
    size_t count, capacity;
} meanings;

static void meanings_clear(meanings *list) {
    free(list->items);
}

static mu_status add_meaning(meanings *list, const char *start, const char *rest) {
    MU_TRY(MU_RESERVE(list->items, list->capacity, list->count + 1));
    meaning *added = &list->items[list->count++];
    added->rest = rest;
    return mu_path_format(&added->start, "%s", start);
}

/* Finds the "org/name" in "org/name/Q4_K_M/model.gguf". A snapshot that is named stays with it. */
static mu_status find_model_name(const char *path, mu_path *out) {
    MU_TRY(mu_locate_trim(path, out));
    char *end = strchr(out->text, '/');
    end = end ? strchr(end + 1, '/') : NULL;
    if (end && !mu_text_starts_with(end, MU_HUB_SNAPSHOTS))
        *end = '\0';
    return MU_OK;
}

/* Adds those under one root, the likeliest first. */
static mu_status add_meanings(const char *root, const char *path, meanings *list) {
    static const char *const caches[] = {"", "/hub", "/huggingface/hub", "/" MU_HUB_UNDER_HOME};
    mu_path start;
    MU_TRY(mu_path_format(&start, "%s/%s", root, path));
    MU_TRY(add_meaning(list, start.text, ""));
    mu_path model;
    MU_TRY(find_model_name(path, &model));
    const char *rest = path + strlen(model.text);
    for (size_t i = 0; i < MU_COUNT(caches); i++) {
        MU_TRY(mu_path_format(&start, "%s%s", root, caches[i]));
        MU_TRY(mu_hub_repository(start.text, model.text, &start));
        MU_TRY(add_meaning(list, start.text, rest));
    }
    bool is_the_model = mu_text_equal(mu_hub_model_name(root).text, model.text);
    return is_the_model ? add_meaning(list, root, rest) : MU_OK;
}

static mu_status locate_meaning(const mu_strings *roots, const meaning *place, mu_path *out) {
    MU_TRY(locate_absolute(roots, place->start.text, out));
    if (!*place->rest)
        return MU_OK;
    mu_path inside;
    MU_TRY(mu_path_format(&inside, "%s%s", out->text, place->rest));
    return locate_absolute(roots, inside.text, out);
}

static mu_status locate_relative(const mu_strings *roots, const char *path, mu_path *out) {
    MU_SCOPED(mu_strings_clear) mu_strings resolved = {0};
    MU_TRY(mu_roots_resolve(roots, &resolved));
    MU_SCOPED(meanings_clear) meanings places = {0};
    for (size_t i = 0; i < resolved.count; i++)
        MU_TRY(add_meanings(resolved.items[i], path, &places));

    mu_status cause = MU_OK;
    for (size_t i = 0; i < places.count; i++) {
        mu_status status = locate_meaning(roots, &places.items[i], out);
        if (!mu_failed(status))
            return MU_OK;
        /* The plain meaning is denied whether or not it exists; the others are only guesses. */
        bool denied = i == 0 && status.code == MU_PERMISSION_DENIED;
        if (!mu_failed(cause) && (denied || mu_path_exists(places.items[i].start.text)))
            cause = status;
    }
    MU_TRY(cause);
    return MU_ERROR(
        MU_NOT_FOUND,
        "%.160s is neither a folder, a GGUF file nor a downloaded model under the --model-dir "
        "folders: %s",
        path, mu_format_list(resolved.items, resolved.count).text);
}

mu_status mu_locate(const mu_strings *roots, const char *path, mu_path *out) {
    return *path == '/' ? locate_absolute(roots, path, out) : locate_relative(roots, path, out);
}
