/* `muster model inspect`: what a checkpoint on this machine holds. */
#include <inttypes.h>

#include "base/process.h"
#include "base/text.h"
#include "client/cli/checkpoint.h"
#include "client/cli/model/model.h"
#include "client/cli/table.h"
#include "kernels/compute.h"
#include "rpc/json.h"

#define PROGRAM "muster model inspect"

typedef struct totals {
    uint32_t sparse_layers;
    uint64_t worker_bytes;
    uint64_t by_format[MU_FORMATS]; /* stored bytes */
} totals;

static totals add_up(const mu_manifest *manifest) {
    totals sums = {0};
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        if (!manifest->sparse[layer])
            continue;
        mu_expert_shape shape = mu_layer_shape(manifest, layer);
        sums.sparse_layers++;
        sums.worker_bytes += manifest->experts * mu_expert_bytes(&shape);
        for (mu_projection i = MU_GATE; i < MU_PROJECTIONS; i++)
            sums.by_format[shape.formats[i]] += manifest->experts * mu_part_bytes(&shape, i);
    }
    return sums;
}

static mu_status print_json(const mu_checkpoint *checkpoint, const totals *sums) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    json_t *formats = json_object();
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        if (sums->by_format[format] > 0)
            json_object_set_new(formats, mu_formats[format].name,
                                json_integer((json_int_t)sums->by_format[format]));
    mu_path path;
    MU_SET_TEXT(path.text, mu_checkpoint_path(checkpoint));
    mu_text_clean(path.text);
    return mu_json_print(json_pack(
        "{s:s, s:s, s:s, s:i, s:i, s:i, s:i, s:i, s:o, s:b, s:I}", "path", path.text, "model_type",
        manifest->model_type, "fingerprint", manifest->fingerprint, "layers", (int)manifest->layers,
        "layers_with_experts", (int)sums->sparse_layers, "experts_per_layer",
        (int)manifest->experts, "hidden_size", (int)manifest->shape.hidden, "inner_size",
        (int)manifest->shape.inner, "bytes_by_format", formats, "from_fp8",
        mu_checkpoint_has_fp8(checkpoint), "worker_bytes", (json_int_t)sums->worker_bytes));
}

static mu_status print_text(const mu_checkpoint *checkpoint, const totals *sums) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_format(&table, "Path\t%s", mu_checkpoint_path(checkpoint)));
    MU_TRY(mu_strings_format(&table, "Family\t%s", manifest->model_type));
    MU_TRY(mu_strings_format(&table, "Fingerprint\t%s", manifest->fingerprint));
    MU_TRY(mu_strings_format(&table, "Experts\t%u in each of %u layers, out of %u",
                             manifest->experts, sums->sparse_layers, manifest->layers));
    MU_TRY(mu_strings_format(&table, "Sizes\thidden %u, inner %u", manifest->shape.hidden,
                             manifest->shape.inner));
    if (mu_checkpoint_has_fp8(checkpoint))
        MU_TRY(mu_strings_add(&table, "Stored as\tfp8, which is converted while loading"));
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        if (sums->by_format[format] > 0)
            MU_TRY(mu_strings_format(&table, "In %s\t%s", mu_formats[format].name,
                                     mu_format_bytes(sums->by_format[format]).text));
    MU_TRY(mu_strings_format(&table, "Worker memory\t%s in all, for each replica",
                             mu_format_bytes(sums->worker_bytes).text));
    mu_table_print(&table);
    return MU_OK;
}

static mu_status inspect(const char *path, uint32_t quantize, bool json) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_TRY(mu_open_local_checkpoint(path, quantize, &checkpoint));
    totals sums = add_up(mu_checkpoint_manifest(checkpoint));
    return json ? print_json(checkpoint, &sums) : print_text(checkpoint, &sums);
}

int mu_model_inspect_main(char **argv) {
    const char *path = NULL;
    uint64_t quantize = 0;
    bool json = false;
    const mu_option flags[] = {
        {"quantize", MU_OPTION_COUNT, &quantize, "BITS",
         "As it would be once loaded with this option: 8 or 4.", 4, 8},
        MU_JSON_OPTION(&json),
    };
    const mu_command_line line = {
        .name = PROGRAM,
        .summary = "Says what a checkpoint on this machine is, the types of its experts, and the "
                   "memory that they take on workers. It checks every header. Needs no cluster.",
        MU_OPERAND("PATH", &path),
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, inspect(path, (uint32_t)quantize, json));
}
