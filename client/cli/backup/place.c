#include "client/cli/backup/place.h"

#include <unistd.h>

#include "client/state.h"

mu_status mu_state_locate(const char *given, mu_path *out) {
    if (given)
        return mu_path_format(out, "%s", given);
    mu_status own = mu_path_in_user_state("coordinator", out);
    if ((mu_failed(own) || !mu_path_exists(out->text)) && access(MU_SERVICE_STATE, W_OK) == 0)
        return mu_path_format(out, MU_SERVICE_STATE "/coordinator");
    return own;
}
