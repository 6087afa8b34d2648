#include "worker/tasks/environment.h"

#include <pwd.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

static mu_status pass_on(const char *name, mu_strings *out) {
    const char *value = getenv(name);
    return value ? mu_strings_format(out, "%s=%s", name, value) : MU_OK;
}

static mu_status add_user(const char *name, mu_strings *out) {
    char storage[16 * MU_KIB];
    struct passwd entry;
    struct passwd *user = NULL;
    getpwnam_r(name, &entry, storage, sizeof storage, &user);
    if (!user)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--run-as: there is no user '%.64s'", name);
    if (geteuid() != 0 && geteuid() != user->pw_uid)
        return MU_ERROR(MU_PERMISSION_DENIED, "--run-as needs a worker that runs as root");
    MU_TRY(mu_strings_format(out, "HOME=%s", user->pw_dir));
    MU_TRY(mu_strings_format(out, "USER=%s", name));
    return mu_strings_format(out, "LOGNAME=%s", name);
}

mu_status mu_environment_list(const mu_run_options *options, mu_strings *out) {
    static const char *const harmless[] = {
        "PATH",       "HOME",        "USER",         "LOGNAME",        "LANG",
        "LC_ALL",     "LC_CTYPE",    "TZ",           "TMPDIR",         "LD_LIBRARY_PATH",
        "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "GOMP_SPINCOUNT", "CUDA_DEVICE_ORDER",
    };
    MU_TRY(mu_strings_add(out, "PATH=/usr/local/bin:/usr/bin:/bin"));
    for (size_t i = 0; i < MU_COUNT(harmless); i++)
        MU_TRY(pass_on(harmless[i], out));
    for (size_t i = 0; i < options->passed.count; i++)
        MU_TRY(pass_on(options->passed.items[i], out));
    return mu_text_is_set(options->user) ? add_user(options->user, out) : MU_OK;
}
