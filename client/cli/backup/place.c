#include "client/cli/backup/place.h"

#include <unistd.h>

#include "base/text.h"
#include "client/state.h"

#define SERVICES MU_SERVICE_STATE "/coordinator"

mu_status mu_state_locate(const char *given, mu_path *out) {
    if (given)
        return mu_path_format(out, "%s", given);
    mu_status own = mu_path_in_user_state("coordinator", out);
    if (access(MU_SERVICE_STATE, W_OK) != 0)
        return own;
    if (mu_failed(own) || !mu_path_exists(out->text) || mu_text_equal(out->text, SERVICES))
        return mu_path_format(out, SERVICES);
    if (mu_path_exists(SERVICES))
        return MU_ERROR(MU_INVALID_ARGUMENT, "say which with --state-dir: %s or " SERVICES,
                        out->text);
    return MU_OK;
}
