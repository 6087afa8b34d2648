/* The first layer of a checkpoint's experts, for ggml_experts.py. It prints the seconds that
 * loading took. Then for each batch on standard input it writes the seconds and the output, in
 * binary. A batch of no tokens only reads its experts, for the bandwidth. */
#include <stdio.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "kernels/dispatch.h"
#include "kernels/expert.h"
#include "tensor/checkpoint.h"

typedef struct layer {
    mu_checkpoint *checkpoint;
    mu_compute *compute;
    mu_expert *experts[MU_MAX_EXPERTS];
    uint32_t count; /* of those that are loaded */
} layer;

static void layer_clear(layer *self) {
    for (uint32_t i = 0; i < self->count; i++)
        mu_expert_release(self->experts[i]);
    mu_compute_drop(&self->compute);
    mu_checkpoint_close(self->checkpoint);
}

static mu_status read_rows(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                           void *out) {
    const layer *self = context;
    return mu_checkpoint_read(self->checkpoint, 0, self->count, part, first_row, row_count, out);
}

/* On one core. */
static mu_status load(layer *self) {
    const mu_manifest *manifest = mu_checkpoint_manifest(self->checkpoint);
    mu_expert_shape shape = mu_layer_shape(manifest, 0);
    mu_expert_source source = {read_rows, self, mu_checkpoint_strip_rows(self->checkpoint, 0)};
    for (; self->count < manifest->experts; self->count++)
        MU_TRY(mu_expert_create(self->compute, &shape, source, &self->experts[self->count]));
    return MU_OK;
}

static mu_status receive(void *items, size_t size, size_t count) {
    return fread(items, size, count, stdin) == count
               ? MU_OK
               : MU_ERROR(MU_DATA_LOSS, "a batch is cut short");
}

static void send_seconds(double seconds) {
    fwrite(&seconds, sizeof seconds, 1, stdout);
}

/* Reads f32 rows, then `top` experts for each, then their weights. */
static mu_status run_batch(const layer *self, size_t tokens, size_t top) {
    uint32_t hidden = mu_checkpoint_manifest(self->checkpoint)->shape.hidden;
    size_t values = tokens * hidden;
    size_t pairs = tokens * top;
    MU_SCOPED(mu_free_drop) float *floats = NULL;
    MU_SCOPED(mu_free_drop) uint32_t *numbers = NULL;
    MU_SCOPED(mu_free_drop) const mu_expert **experts = NULL;
    MU_TRY(MU_NEW_ARRAY(floats, 2 * values + pairs));
    MU_TRY(MU_NEW_ARRAY(numbers, pairs));
    MU_TRY(MU_NEW_ARRAY(experts, pairs));
    float *weights = floats + 2 * values;
    MU_TRY(receive(floats, sizeof *floats, values));
    MU_TRY(receive(numbers, sizeof *numbers, pairs));
    MU_TRY(receive(weights, sizeof *weights, pairs));
    for (size_t pair = 0; pair < pairs; pair++) {
        experts[pair] = self->experts[numbers[pair] % self->count];
        numbers[pair] = (uint32_t)(pair / top);
    }
    mu_batch batch = {floats,
                      MU_F32,
                      tokens,
                      hidden,
                      pairs,
                      numbers,
                      experts,
                      true,
                      weights,
                      floats + values,
                      .out_dtype = MU_F32};
    mu_time started = mu_now();
    MU_TRY(mu_compute_run(self->compute, &batch));
    send_seconds(mu_seconds(mu_now() - started));
    fwrite(batch.out, sizeof *floats, values, stdout);
    return MU_OK;
}

enum {
    CHUNK_BYTES = 64 * MU_KIB
};

typedef struct reading {
    const layer *layer;
    mu_kernels kernels;
    uint32_t way[2]; /* the streams, and the distance to prefetch at */
    uint32_t numbers[MU_MAX_EXPERTS];
    size_t chunks; /* of an expert */
} reading;

static void read_chunk(void *context, size_t index, uint32_t thread) {
    (void)thread;
    const reading *self = context;
    const mu_expert *expert = self->layer->experts[self->numbers[index / self->chunks]];
    self->kernels.probes.read(expert->memory.data + index % self->chunks * CHUNK_BYTES, CHUNK_BYTES,
                              self->way[0], self->way[1]);
}

/* Reads a way and `count` experts' numbers. Writes the seconds that as many bytes as they have in
 * their file would take. */
static mu_status run_reads(const layer *self, size_t count) {
    reading work = {.layer = self};
    MU_TRY(mu_kernels_choose_default(&work.kernels));
    MU_TRY(receive(work.way, sizeof work.way, 1));
    MU_TRY(receive(work.numbers, sizeof *work.numbers, count));
    uint64_t bytes = mu_expert_stored_bytes(&self->experts[0]->shape);
    work.chunks = bytes / CHUNK_BYTES;
    mu_pool *pool = mu_compute_pool(self->compute);
    mu_time started = mu_now();
    mu_pool_run_ranges(pool, count * work.chunks, read_chunk, &work);
    mu_pool_rest(pool);
    send_seconds(mu_seconds(mu_now() - started) * (double)bytes /
                 (double)(work.chunks * CHUNK_BYTES));
    return MU_OK;
}

static mu_status serve(const char *path, const char *threads_text) {
    MU_SCOPED(layer_clear) layer self = {0};
    MU_SCOPED(mu_strings_clear) mu_strings roots = {0};
    uint64_t threads = 0;
    MU_TRY(mu_parse_count(threads_text, &threads));
    MU_TRY(mu_strings_add(&roots, "/"));
    MU_TRY(mu_checkpoint_open(&roots, path, 0, &self.checkpoint));
    MU_TRY(mu_compute_create((uint32_t)threads, &self.compute));
    mu_time started = mu_now();
    MU_TRY(load(&self));
    send_seconds(mu_seconds(mu_now() - started));
    for (uint32_t sizes[2]; fflush(stdout), fread(sizes, sizeof sizes, 1, stdin) == 1;)
        MU_TRY(sizes[0] ? run_batch(&self, sizes[0], sizes[1]) : run_reads(&self, sizes[1]));
    return MU_OK;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Run bench/ggml_experts.py instead.\n");
        return MU_EXIT_USAGE;
    }
    mu_process_keep_memory(); /* as a worker does */
    return mu_process_conclude(argv[0], serve(argv[1], argv[2]));
}
