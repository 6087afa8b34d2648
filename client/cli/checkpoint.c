#include "client/cli/checkpoint.h"

#include "tensor/catalog.h"
#include "tensor/hub.h"
#include "tensor/locate.h"

mu_status mu_open_local_checkpoint(const char *path, uint32_t quantize, mu_checkpoint **out) {
    MU_SCOPED(mu_strings_clear) mu_strings roots = {0};
    mu_path resolved;
    if (!mu_failed(mu_locate_here(path, &resolved)))
        path = resolved.text;
    MU_TRY(*path == '/' ? mu_strings_add(&roots, "/") : mu_hub_add_cache(&roots));
    if (*path != '/' && mu_failed(mu_locate(&roots, path, &resolved)))
        return MU_ERROR(MU_NOT_FOUND, "%s is neither here nor in the Hugging Face cache", path);
    return mu_catalog_open(&roots, &(mu_catalog_query){path, .quantize = quantize}, out);
}
