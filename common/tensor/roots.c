#include "tensor/roots.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "tensor/hub.h"

/* Resolves the longest start of `path` that exists, and keeps the rest as it is. */
static mu_status resolve_existing_part(const char *path, mu_path *out) {
    mu_path whole;
    MU_TRY(mu_path_format(&whole, "%s%s", *path == '/' ? "/." : "./", path));
    for (size_t end = strlen(whole.text); whole.text[end - 1] == '/'; end--)
        whole.text[end - 1] = '\0';
    mu_path start = whole;
    while (mu_failed(mu_path_resolve(start.text, out))) {
        char *slash = strrchr(start.text, '/');
        if (!slash)
            return mu_path_resolve(path, out);
        *slash = '\0';
    }
    const char *rest = whole.text + strlen(start.text);
    return mu_path_format(out, "%s%s", *rest && mu_text_equal(out->text, "/") ? "" : out->text,
                          rest);
}

mu_status mu_roots_resolve(const mu_strings *roots, mu_strings *out) {
    for (size_t i = 0; i < roots->count; i++) {
        mu_path root;
        /* An empty value is a slip in a script, and must not stand for the working folder. */
        if (*roots->items[i] && !mu_failed(resolve_existing_part(roots->items[i], &root)))
            MU_TRY(mu_strings_add_unique(out, root.text));
    }
    if (out->count == 0)
        return MU_ERROR(MU_PERMISSION_DENIED,
                        "no model may be loaded: start this process with --model-dir FOLDER");
    return MU_OK;
}

/* The message names `path`, never where its links lead. */
static mu_status check_within(const mu_strings *roots, const char *path, const char *resolved) {
    MU_SCOPED(mu_strings_clear) mu_strings allowed = {0};
    MU_TRY(mu_roots_resolve(roots, &allowed));
    for (size_t i = 0; i < allowed.count; i++)
        if (mu_path_is_within(resolved, allowed.items[i]))
            return MU_OK;
    return MU_ERROR(MU_PERMISSION_DENIED, "%.220s leads outside the --model-dir folders: %s", path,
                    mu_format_list(allowed.items, allowed.count).text);
}

mu_status mu_roots_folder(const mu_strings *roots, const char *path, mu_path *out) {
    mu_path resolved;
    MU_TRY(resolve_existing_part(path, &resolved));
    MU_TRY(check_within(roots, path, resolved.text));
    /* Only a path that resolves in full is known to stay where it seems to be. */
    MU_TRY(mu_path_resolve(path, &resolved));
    MU_TRY(check_within(roots, path, resolved.text));
    if (!mu_path_is_folder(resolved.text))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "%s is a file; a model is a .gguf file, or a folder with config.json and "
                        "safetensors files",
                        path);
    *out = resolved;
    return MU_OK;
}

mu_status mu_roots_file(const mu_strings *roots, const char *folder, const char *name,
                        mu_path *out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/%s", folder, name));
    MU_TRY(mu_path_resolve(path.text, out));
    if (mu_hub_is_own_blob(path.text, out->text))
        return MU_OK;
    return check_within(roots, path.text, out->text);
}
