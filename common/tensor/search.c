#include "tensor/search.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "tensor/config.h"
#include "tensor/gguf_names.h"
#include "tensor/hub.h"

typedef struct walk {
    mu_strings folders; /* in order of depth */
    mu_strings ggufs;   /* those in the folder in hand */
    size_t entries;
} walk;

/* Folders that are big and hold no models. */
static bool is_barren(const char *name) {
    static const char *const patterns[] = {
        ".*", "__pycache__", "blobs", "datasets--*", "node_modules", "site-packages",
    };
    for (size_t i = 0; i < MU_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

static bool is_plain_folder(const struct dirent *entry, const char *path) {
    struct stat info;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

/* Whether the search should enter `entry`, and at which path. */
static bool leads_on(const char *folder, const struct dirent *entry, mu_path *out) {
    const char *parent = mu_text_equal(folder, "/") ? "" : folder;
    if (mu_text_equal(entry->d_name, ".cache")) {
        mu_path resolved;
        return !mu_failed(mu_path_format(out, "%s/" MU_HUB_UNDER_HOME, parent)) &&
               !mu_failed(mu_path_resolve(out->text, &resolved)) &&
               mu_text_equal(resolved.text, out->text);
    }
    return entry->d_type != DT_REG && !is_barren(entry->d_name) &&
           !mu_failed(mu_path_format(out, "%s/%s", parent, entry->d_name)) &&
           is_plain_folder(entry, out->text);
}

/* A folder that cannot be listed counts as empty. */
static mu_status add_entries(walk *state, const char *folder) {
    MU_SCOPED(DIR_drop) DIR *listing = opendir(folder);
    for (const struct dirent *entry;
         listing && state->entries < MU_SEARCH_ENTRIES && (entry = readdir(listing));) {
        state->entries++;
        mu_path path;
        if (leads_on(folder, entry, &path))
            MU_TRY(mu_strings_add(&state->folders, path.text));
        else if (mu_is_first_gguf_name(entry->d_name))
            MU_TRY(mu_strings_format(&state->ggufs, "%s/%s", folder, entry->d_name));
    }
    return MU_OK;
}

static bool has_config(const char *folder) {
    mu_path path;
    return !mu_failed(mu_path_format(&path, "%s/" MU_CONFIG_FILE, folder)) &&
           mu_path_exists(path.text);
}

static void walk_drop(walk *state) {
    mu_strings_clear(&state->folders);
    mu_strings_clear(&state->ggufs);
}

mu_status mu_search(const char *root, mu_folder_visitor *visit, void *context, bool *cut_short) {
    MU_SCOPED(walk_drop) walk state = {0};
    MU_TRY(mu_strings_add(&state.folders, root));
    size_t next = 0;
    for (int depth = 0; depth <= MU_SEARCH_DEPTH; depth++) {
        for (size_t end = state.folders.count; next < end; next++) {
            const char *folder = state.folders.items[next];
            if (has_config(folder) && visit(context, folder))
                return MU_OK;
            MU_TRY(add_entries(&state, folder));
            for (size_t i = 0; i < state.ggufs.count; i++)
                if (visit(context, state.ggufs.items[i]))
                    return MU_OK;
            mu_strings_clear(&state.ggufs);
        }
    }
    if (next < state.folders.count || state.entries == MU_SEARCH_ENTRIES)
        *cut_short = true;
    return MU_OK;
}
