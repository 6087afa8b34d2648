#include "tensor/weight_files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "tensor/config.h"
#include "tensor/gguf_names.h"
#include "tensor/json.h"

#define INDEX_FILE "model.safetensors.index.json"

/* What llama.cpp's tools leave beside a model. */
#define GGUF_SIDE_FILES "*mmproj*|*imatrix*|mtp-*|dflash-*|dspark-*|eagle3-*"

enum {
    MAX_INDEX_BYTES = 64 << 20
};

typedef struct matches {
    size_t count;
    char last[NAME_MAX + 1];
} matches;

static bool is_later_part(const char *name) {
    return mu_is_gguf_name(name) && !mu_is_first_gguf_name(name);
}

/* `pattern` is a shell's, with its extensions. A split GGUF model counts once. */
static matches find_files(const char *folder, const char *pattern) {
    matches found = {0};
    MU_SCOPED(DIR_drop) DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH | FNM_PERIOD) == 0 &&
            !is_later_part(entry->d_name)) {
            MU_SET_TEXT(found.last, entry->d_name);
            found.count++;
        }
    }
    return found;
}

static bool has_safetensors(const char *folder) {
    return find_files(folder, "*.safetensors").count > 0;
}

mu_status mu_weight_files_check_format(const char *folder) {
    matches found = find_files(folder, "@(pytorch_model*.bin|*.pt|*.pth)");
    if (found.count == 0 || has_safetensors(folder))
        return MU_OK;
    return MU_ERROR(MU_UNIMPLEMENTED,
                    "%s has weights in %.80s, but only safetensors and GGUF can be read; convert "
                    "them with transformers' from_pretrained and save_pretrained",
                    folder, found.last);
}

mu_status mu_weight_files_find_gguf(const char *folder, mu_path *out) {
    matches found = {0};
    if (!has_safetensors(folder))
        found = find_files(folder, "!(" GGUF_SIDE_FILES ").gguf");
    if (found.count > 1)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%s has %zu GGUF models, such as %.80s; name one",
                        folder, found.count, found.last);
    return mu_path_format(out, "%s", found.last);
}

/* The one file of weights, or the index. */
static mu_status find_entry_point(const char *folder, matches *out) {
    /* The last is what save_pretrained(variant=...) writes. */
    static const char *const patterns[] = {
        "model.safetensors",
        INDEX_FILE,
        "model.@(!(*-of-*).safetensors|safetensors.index.*.json)",
    };
    for (size_t i = 0; i < MU_COUNT(patterns); i++) {
        *out = find_files(folder, patterns[i]);
        if (out->count == 1)
            return MU_OK;
    }
    if (out->count > 1)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "%s has several variants of its weights, such as %.80s; keep one", folder,
                        out->last);
    MU_TRY(mu_weight_files_check_format(folder));
    return MU_ERROR(MU_NOT_FOUND, "%s has neither model.safetensors nor " INDEX_FILE, folder);
}

static mu_status check_name(const char *name) {
    if (!*name || *name == '/' || mu_text_starts_with(name, "../") || strstr(name, "/../"))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it names '%.200s', which is outside its folder",
                        name);
    return MU_OK;
}

static mu_status list_shards(json_t *weight_map, mu_strings *out) {
    if (json_object_size(weight_map) == 0)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it has no weight_map");
    MU_SCOPED(json_t_drop) json_t *seen = json_object();
    MU_TRY(mu_allocated(seen));
    for (void *at = json_object_iter(weight_map); at; at = json_object_iter_next(weight_map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name)
            return MU_ERROR(MU_INVALID_ARGUMENT, "it gives no file for %.120s",
                            json_object_iter_key(at));
        if (json_object_get(seen, name))
            continue;
        if (out->count == MU_MAX_SHARDS)
            return MU_ERROR(MU_INVALID_ARGUMENT, "it names more than the limit of %d shards",
                            MU_MAX_SHARDS);
        MU_TRY(check_name(name));
        MU_TRY(mu_strings_add(out, name));
        MU_TRY(mu_json_put(seen, name, json_true()));
    }
    return MU_OK;
}

static mu_status list_from(const mu_strings *roots, const char *folder, const char *entry_point,
                           mu_strings *out) {
    if (!mu_text_ends_with(entry_point, ".json"))
        return mu_strings_add(out, entry_point);
    MU_SCOPED(json_t_drop) json_t *index = NULL;
    MU_TRY(mu_json_read(roots, folder, entry_point, MAX_INDEX_BYTES, &index));
    return mu_within(list_shards(json_object_get(index, "weight_map"), out), "%s/%s", folder,
                     entry_point);
}

mu_status mu_weight_files_list(const mu_strings *roots, const char *folder, const char *named,
                               mu_strings *out) {
    if (*named) {
        MU_TRY(mu_within(check_name(named), "%s/" MU_CONFIG_FILE, folder));
        return list_from(roots, folder, named, out);
    }
    matches entry_point;
    MU_TRY(find_entry_point(folder, &entry_point));
    return list_from(roots, folder, entry_point.last, out);
}
