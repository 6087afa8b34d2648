#include "base/path.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

mu_status mu_path_format(mu_path *out, const char *format, ...) {
    mu_path path;
    va_list values;
    va_start(values, format);
    int length = vsnprintf(path.text, sizeof path.text, format, values);
    va_end(values);
    if (length < 0 || (size_t)length >= sizeof path.text)
        return MU_ERROR(MU_INVALID_ARGUMENT, "the path that starts %.80s is too long", path.text);
    MU_SET_TEXT(out->text, path.text);
    return MU_OK;
}

mu_status mu_path_resolve(const char *path, mu_path *out) {
    mu_path resolved;
    if (!realpath(path, resolved.text))
        return MU_ERRNO(errno, "%s", path);
    MU_SET_TEXT(out->text, resolved.text);
    return MU_OK;
}

static mu_status in_user_folder(const char *variable, const char *under_home, const char *name,
                                mu_path *out) {
    const char *folder = getenv(variable);
    if (mu_text_is_set(folder))
        return mu_path_format(out, "%s/muster/%s", folder, name);
    const char *home = getenv("HOME");
    if (!mu_text_is_set(home))
        return MU_ERROR(MU_FAILED_PRECONDITION, "neither HOME nor %s is set", variable);
    return mu_path_format(out, "%s/%s/muster/%s", home, under_home, name);
}

mu_status mu_path_in_user_state(const char *name, mu_path *out) {
    return in_user_folder("XDG_STATE_HOME", ".local/state", name, out);
}

mu_status mu_path_in_user_cache(const char *name, mu_path *out) {
    return in_user_folder("XDG_CACHE_HOME", ".cache", name, out);
}

mu_status mu_path_in_user_config(const char *name, mu_path *out) {
    return in_user_folder("XDG_CONFIG_HOME", ".config", name, out);
}

mu_status mu_path_of_programs(mu_path *out) {
    MU_TRY(mu_path_resolve("/proc/self/exe", out));
    *strrchr(out->text, '/') = '\0';
    return MU_OK;
}

const char *mu_path_base(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool mu_path_is_within(const char *path, const char *folder) {
    if (!mu_text_starts_with(path, folder))
        return false;
    char next = path[strlen(folder)];
    return next == '\0' || next == '/' || mu_text_equal(folder, "/");
}

bool mu_path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0;
}

bool mu_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}
