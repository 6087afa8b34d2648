#include "support/experts.h"

#include <string.h>

#include "client/manifest_message.h"
#include "kernels/compute.h"
#include "tensor/catalog.h"

typedef struct source {
    const mu_checkpoint *checkpoint;
    uint32_t layer, expert;
} source;

static void check_manifest(const mu_manifest *manifest) {
    MU_SCOPED(mu_pb_drop) mu_pb_manifest *message = NULL;
    mu_manifest received;
    MUST(mu_manifest_to_message(manifest, &message));
    MUST(mu_manifest_from_message(message, &received));
    CHECK(received.layers == manifest->layers && received.experts == manifest->experts);
    CHECK(memcmp(received.sparse, manifest->sparse, sizeof received.sparse) == 0);
    CHECK(memcmp(received.formats, manifest->formats, sizeof received.formats) == 0);
}

/* A peer may ask for any rows, so the last is also read alone. */
static mu_status read_rows(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                           void *out) {
    const source *from = context;
    mu_status status = mu_checkpoint_read(from->checkpoint, from->layer, from->expert, part,
                                          first_row, row_count, out);
    /* Opening has checked that all of it is in the files. */
    CHECK(status.code != MU_DATA_LOSS);
    MU_TRY(status);

    mu_expert_shape shape = mu_layer_shape(mu_checkpoint_manifest(from->checkpoint), from->layer);
    size_t row_bytes = mu_stored_row_bytes(&shape, part);
    MU_SCOPED(mu_free_drop) char *last = NULL;
    MUST(MU_NEW_ARRAY(last, row_bytes));
    MUST(mu_checkpoint_read(from->checkpoint, from->layer, from->expert, part,
                            first_row + row_count - 1, 1, last));
    CHECK(memcmp(last, (char *)out + (row_count - 1) * row_bytes, row_bytes) == 0);
    return MU_OK;
}

static mu_status run_expert(source from) {
    static mu_compute *compute;
    if (!compute)
        MUST(mu_compute_create(1, &compute));
    mu_expert_shape shape = mu_layer_shape(mu_checkpoint_manifest(from.checkpoint), from.layer);
    mu_expert_source rows = {read_rows, &from,
                             mu_checkpoint_strip_rows(from.checkpoint, from.layer)};
    MU_SCOPED(mu_expert_drop) mu_expert *expert = NULL;
    MU_TRY(mu_expert_create(compute, &shape, rows, &expert));

    MU_SCOPED(mu_free_drop) float *row = NULL;
    MU_SCOPED(mu_free_drop) float *result = NULL;
    MUST(MU_NEW_ARRAY(row, shape.hidden));
    MUST(MU_NEW_ARRAY(result, shape.hidden));
    row[0] = 1;
    MUST(mu_compute_run(compute, &(mu_batch){.rows = row,
                                             .row_dtype = MU_F32,
                                             .row_count = 1,
                                             .hidden = shape.hidden,
                                             .pair_count = 1,
                                             .pair_rows = &(uint32_t){0},
                                             .pair_experts = (const mu_expert *[]){expert},
                                             .out = result,
                                             .out_dtype = MU_F32}));
    return MU_OK;
}

mu_status serve_model(const char *root, const char *path, uint32_t quantize, mu_checkpoint **out) {
    const mu_strings roots = {.items = (char *[]){(char *)root}, .count = 1};
    MU_TRY(mu_catalog_open(&roots, &(mu_catalog_query){path, .quantize = quantize}, out));
    const mu_manifest *manifest = mu_checkpoint_manifest(*out);
    check_manifest(manifest);

    uint32_t first = 0;
    uint32_t last = manifest->layers - 1;
    while (!manifest->sparse[first])
        first++;
    while (!manifest->sparse[last])
        last--;
    MU_TRY(run_expert((source){*out, first, 0}));
    return run_expert((source){*out, last, manifest->experts - 1});
}
