#include "tensor/locate.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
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
    MU_TRY(mu_path_resolve(path, out));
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
    MU_TRY(mu_path_format(&path, "%s/snapshots/%s", repository, revision));
    return mu_roots_folder(roots, path.text, out);
}

static mu_status locate_absolute(const mu_strings *roots, const char *path, mu_path *out) {
    /* A file's folder is found before links are followed, as a snapshot's files are elsewhere. */
    mu_path folder;
    MU_TRY(mu_locate_trim(path, &folder));
    MU_TRY(mu_roots_folder(roots, folder.text, &folder));
    mu_path config;
    MU_TRY(mu_path_format(&config, "%s/config.json", folder.text));
    if (mu_hub_is_repository(folder.text) && !mu_path_exists(config.text))
        MU_TRY(find_main_snapshot(roots, folder.text, out));
    else
        *out = folder;
    if (mu_locate_is_gguf(path))
        MU_TRY(mu_roots_file(roots, out->text, mu_path_base(path), &folder));
    return keep_gguf_name(path, out);
}

/* Adds the places that a relative path may mean under one root, the likeliest first. */
static mu_status add_meanings(const char *root, const char *path, mu_strings *meanings) {
    static const char *const caches[] = {"", "/hub", "/huggingface/hub", "/" MU_HUB_UNDER_HOME};
    mu_path meaning;
    MU_TRY(mu_path_format(&meaning, "%s/%s", root, path));
    MU_TRY(mu_strings_add(meanings, meaning.text));
    mu_path model;
    MU_TRY(mu_locate_trim(path, &model));
    for (size_t i = 0; i < MU_COUNT(caches); i++) {
        MU_TRY(mu_path_format(&meaning, "%s%s", root, caches[i]));
        MU_TRY(mu_hub_repository(meaning.text, model.text, &meaning));
        MU_TRY(keep_gguf_name(path, &meaning));
        MU_TRY(mu_strings_add(meanings, meaning.text));
    }
    if (!mu_text_equal(mu_hub_model_name(root).text, model.text))
        return MU_OK;
    MU_TRY(mu_path_format(&meaning, "%s", root));
    MU_TRY(keep_gguf_name(path, &meaning));
    return mu_strings_add(meanings, meaning.text);
}

static mu_status locate_relative(const mu_strings *roots, const char *path, mu_path *out) {
    MU_SCOPED(mu_strings_clear) mu_strings resolved = {0};
    MU_TRY(mu_roots_resolve(roots, &resolved));
    MU_SCOPED(mu_strings_clear) mu_strings meanings = {0};
    for (size_t i = 0; i < resolved.count; i++)
        MU_TRY(add_meanings(resolved.items[i], path, &meanings));

    mu_status cause = MU_OK;
    for (size_t i = 0; i < meanings.count; i++) {
        mu_status status = locate_absolute(roots, meanings.items[i], out);
        if (!mu_failed(status))
            return MU_OK;
        /* The plain meaning is denied whether or not it exists; the others are only guesses. */
        bool denied = i == 0 && status.code == MU_PERMISSION_DENIED;
        if (!mu_failed(cause) && (denied || mu_path_exists(meanings.items[i])))
            cause = status;
    }
    MU_TRY(cause);
    return MU_ERROR(
        MU_NOT_FOUND,
        "%.160s is neither a folder, a GGUF file nor a downloaded model under the --model-dir "
        "folders: %s",
        path, mu_format_list(resolved.items, resolved.count).text);
}

/* "org/name/Q4_K_M/model.gguf" */
static mu_status locate_in_snapshot(const mu_strings *roots, const char *path, const char *rest,
                                    mu_path *out) {
    mu_path place;
    MU_TRY(mu_path_format(&place, "%.*s", (int)(rest - path), path));
    MU_TRY(locate_relative(roots, place.text, &place));
    MU_TRY(mu_path_format(&place, "%s%s", place.text, rest));
    return locate_absolute(roots, place.text, out);
}

mu_status mu_locate(const mu_strings *roots, const char *path, mu_path *folder) {
    if (*path == '/')
        return locate_absolute(roots, path, folder);
    mu_status status = locate_relative(roots, path, folder);
    const char *rest = strchr(path, '/');
    rest = rest ? strchr(rest + 1, '/') : NULL;
    if (status.code == MU_NOT_FOUND && rest &&
        !mu_failed(locate_in_snapshot(roots, path, rest, folder)))
        return MU_OK;
    return status;
}
