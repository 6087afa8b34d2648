#include "tensor/hub.h"

#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

#define REPOSITORY_PREFIX "models--"

bool mu_hub_is_repository(const char *folder) {
    return mu_text_starts_with(mu_path_base(folder), REPOSITORY_PREFIX);
}

mu_status mu_hub_repository(const char *cache, const char *model, mu_path *out) {
    const char *slash = strchr(model, '/');
    if (!slash)
        return mu_path_format(out, "%s/" REPOSITORY_PREFIX "%s", cache, model);
    return mu_path_format(out, "%s/" REPOSITORY_PREFIX "%.*s--%s", cache, (int)(slash - model),
                          model, slash + 1);
}

/* The repository that `path` is, or in whose snapshots it lies. */
static bool find_repository(const char *path, mu_path *out) {
    MU_SET_TEXT(out->text, path);
    for (char *at = out->text; (at = strstr(at, MU_HUB_SNAPSHOTS)); at++) {
        *at = '\0';
        if (mu_hub_is_repository(out->text))
            return true;
        *at = '/';
    }
    return mu_hub_is_repository(path);
}

mu_path mu_hub_model_name(const char *folder) {
    mu_path name = {""};
    mu_path repository;
    if (!find_repository(folder, &repository)) {
        MU_SET_TEXT(name.text, mu_path_base(folder));
        return name;
    }
    const char *rest = mu_path_base(repository.text) + strlen(REPOSITORY_PREFIX);
    const char *dashes = strstr(rest, "--");
    if (dashes)
        mu_text_append(name.text, sizeof name.text, "%.*s/", (int)(dashes - rest), rest);
    mu_text_append(name.text, sizeof name.text, "%s", dashes ? dashes + 2 : rest);
    return name;
}

/* The resolved folder that `link` points into, before any further link is followed. */
static bool follow_once(const char *link, mu_path *folder) {
    mu_path hop = {""};
    if (readlink(link, hop.text, sizeof hop.text - 1) <= 0)
        return false;
    int folder_length = hop.text[0] == '/' ? 0 : (int)(mu_path_base(link) - link);
    return !mu_failed(mu_path_format(&hop, "%.*s%s", folder_length, link, hop.text)) &&
           !mu_failed(mu_path_resolve(dirname(hop.text), folder));
}

bool mu_hub_is_own_blob(const char *link, const char *target) {
    mu_path repository;
    mu_path own_blobs;
    mu_path shared_blobs;
    mu_path first_hop;
    return find_repository(link, &repository) &&
           !mu_failed(mu_path_format(&own_blobs, "%s/blobs", repository.text)) &&
           !mu_failed(mu_path_format(&shared_blobs, "%s/blobs", dirname(repository.text))) &&
           follow_once(link, &first_hop) && mu_text_equal(first_hop.text, own_blobs.text) &&
           (mu_path_is_within(target, own_blobs.text) ||
            mu_path_is_within(target, shared_blobs.text));
}

mu_status mu_hub_add_cache(mu_strings *dirs) {
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_HUB_CACHE", ""},
                  {"HF_HOME", "/hub"},
                  {"XDG_CACHE_HOME", "/huggingface/hub"},
                  {"HOME", "/" MU_HUB_UNDER_HOME}};
    for (size_t i = 0; i < MU_COUNT(places); i++) {
        const char *base = getenv(places[i].variable);
        if (mu_text_is_set(base))
            return mu_strings_format(dirs, "%s%s", base, places[i].below);
    }
    return MU_OK;
}
