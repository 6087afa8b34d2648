#include "client/cli/checkpoint.h"

#include "tensor/hub.h"
#include "tensor/locate.h"

mu_status mu_open_local_checkpoint(const char *path, uint32_t quantize, mu_checkpoint **out) {
    MU_SCOPED(mu_strings_clear) mu_strings roots = {0};
    mu_path here;
    mu_path found;
    if (!mu_failed(mu_locate_here(path, &here)))
        path = here.text;
    MU_TRY(*path == '/' ? mu_strings_add(&roots, "/") : mu_hub_add_cache(&roots));
    mu_status located = mu_locate(&roots, path, &found);
    /* Its own message would speak of a --model-dir. */
    if (mu_failed(located) && *path != '/')
        return MU_ERROR(MU_NOT_FOUND, "%s is neither here nor in the Hugging Face cache", path);
    MU_TRY(located);
    return mu_checkpoint_open(&roots, found.text, quantize, out);
}
