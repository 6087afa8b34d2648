#include "worker/tasks/offer.h"

#include <glob.h>

#include "base/machine.h"
#include "base/text.h"
#include "client/groups/resources.h"
#include "rpc/control.h"

/* A container has only its own devices in /dev, and CUDA numbers them from 0. */
static size_t count_devices(void) {
    glob_t found = {0};
    size_t count = glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

/* CUDA stops at the first id that is no device's, which is usually written as -1. */
static mu_status list_visible(const char *visible, mu_strings *ids) {
    MU_SCOPED(mu_strings_clear) mu_strings all = {0};
    MU_TRY(mu_strings_split(&all, visible, ","));
    for (size_t i = 0;
         i < all.count && *all.items[i] != '-' && !mu_text_equal(all.items[i], "NoDevFiles"); i++)
        MU_TRY(mu_strings_add_unique(ids, all.items[i]));
    return MU_OK;
}

mu_status mu_run_offer_make(const mu_strings *declared, mu_pb_run_offer **out) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    MU_SCOPED(mu_strings_clear) mu_strings ids = {0};
    MU_TRY(list_visible(visible ? visible : "", &ids));
    size_t detected = visible ? ids.count : count_devices();
    mu_resources resources = {0};
    MU_TRY(mu_resources_set(&resources, MU_CPU, mu_machine_cores()));
    MU_TRY(mu_resources_set(&resources, MU_MEMORY, (double)mu_machine_memory()));
    if (detected > 0)
        MU_TRY(mu_resources_set(&resources, MU_GPU, (double)detected));
    MU_TRY(mu_within(mu_resources_parse(declared, &resources), "--resource"));

    size_t gpus = mu_resources_units(&resources, MU_GPU) / MU_ONE;
    if (gpus * MU_ONE != mu_resources_units(&resources, MU_GPU) || gpus > MU_MAX_GPUS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a worker has a whole number of GPUs, up to %d",
                        MU_MAX_GPUS);
    if (visible && gpus > ids.count)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "--resource gives %zu GPUs, and CUDA_VISIBLE_DEVICES lists %zu", gpus,
                        ids.count);
    while (ids.count < gpus)
        MU_TRY(mu_strings_format(&ids, "%zu", ids.count));
    mu_resource_messages messages;
    return MU_PB_CLONE(*out, &MU_PB(run_offer, .n_resources = resources.count,
                                    .resources = mu_resources_to_messages(&resources, &messages),
                                    .n_gpu_ids = gpus, .gpu_ids = ids.items));
}
