/* Names of files and folders. */
#ifndef MU_BASE_PATH_H
#define MU_BASE_PATH_H

#include <limits.h>

#include "base/status.h"

/* A plain value, as long as any path that the system accepts. */
typedef struct mu_path {
    char text[PATH_MAX];
} mu_path;

/* INVALID_ARGUMENT when the result is too long. The values may point into `out`. */
MU_MUST_USE mu_status mu_path_format(mu_path *out, const char *format, ...) MU_PRINTF(2, 3);

/* Absolute, with no links or dots. The path must exist. */
MU_MUST_USE mu_status mu_path_resolve(const char *path, mu_path *out);

/* `name` under Muster's folder in the user's XDG state, configuration or cache folder. */
MU_MUST_USE mu_status mu_path_in_user_state(const char *name, mu_path *out);
MU_MUST_USE mu_status mu_path_in_user_config(const char *name, mu_path *out);
MU_MUST_USE mu_status mu_path_in_user_cache(const char *name, mu_path *out);

/* The folder that this program is in, with Muster's others. */
MU_MUST_USE mu_status mu_path_of_programs(mu_path *out);

/* What follows the last slash. */
const char *mu_path_base(const char *path);

/* Whether `path` is `folder` or lies under it. Both must be resolved. */
bool mu_path_is_within(const char *path, const char *folder);

/* These follow links. */
bool mu_path_exists(const char *path);
bool mu_path_is_folder(const char *path);

#endif
