#include "worker/experts/supply.h"

/* Of a fetch: enough to keep several reads in flight. */
#define STRIP_BYTES (8 * MU_MIB)

typedef struct intake {
    mu_supply *supply;
    mu_expert_shape shape;
    mu_pb_read_expert_request key;
    mu_fetcher *fetcher;
    mu_cache_file file;
} intake;

static void intake_clear(intake *self) {
    mu_cache_file_close(&self->file);
}

static mu_status read_local(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                            void *out) {
    const intake *self = context;
    MU_TRY(mu_load_check_wanted(self->supply->order));
    return mu_checkpoint_read(self->supply->checkpoint, self->key.layer, self->key.expert, part,
                              first_row, row_count, out);
}

static mu_status read_cached(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                             void *out) {
    (void)first_row;
    intake *self = context;
    MU_TRY(mu_load_check_wanted(self->supply->order));
    return mu_cache_file_read(&self->file, row_count * mu_stored_row_bytes(&self->shape, part),
                              out);
}

/* An expert that cannot be kept is still served. */
static void give_up_caching_if(intake *self, mu_status status) {
    if (!mu_failed(status))
        return;
    mu_cache_file_close(&self->file);
    if (status.code != MU_OUT_OF_RANGE && !atomic_flag_test_and_set(&self->supply->warned))
        mu_log_write(self->supply->log, MU_LOG_WARNING, "not caching experts: %s", status.message);
}

static mu_status read_remote(void *context, mu_part part, uint32_t first_row, uint32_t row_count,
                             void *out) {
    (void)first_row;
    intake *self = context;
    size_t row_bytes = mu_stored_row_bytes(&self->shape, part);
    size_t size = row_count * row_bytes;
    MU_TRY(mu_fetcher_read(self->fetcher, self->key, row_bytes, size, out));
    self->key.offset += size;
    *self->supply->fetched_bytes += size;
    if (self->file.cache)
        give_up_caching_if(self, mu_cache_file_write(&self->file, out, size));
    return MU_OK;
}

static mu_status create(intake *self, mu_expert_source source, mu_expert **out) {
    source.context = self;
    return mu_expert_create(self->supply->compute, &self->shape, source, out);
}

static mu_status take_cached(intake *self, mu_expert **out) {
    MU_TRY(mu_cache_find(self->supply->cache, &self->key, &self->file));
    mu_status status = self->file.size == mu_expert_stored_bytes(&self->shape)
                           ? create(self, (mu_expert_source){.read = read_cached}, out)
                           : MU_ERROR(MU_DATA_LOSS, "%s has the wrong size", self->file.path.text);
    if (status.code == MU_DATA_LOSS)
        mu_log_write(self->supply->log, MU_LOG_WARNING, "%s; fetching it again", status.message);
    return status;
}

static mu_status fetch(intake *self, mu_fetcher **fetcher, mu_expert **out) {
    const mu_supply *supply = self->supply;
    if (!*fetcher)
        MU_TRY(mu_fetcher_create(supply->credentials, supply->order, supply->load, fetcher));
    self->fetcher = *fetcher;
    mu_cache_file_close(&self->file);
    give_up_caching_if(self, mu_cache_add(supply->cache, &self->key,
                                          mu_expert_stored_bytes(&self->shape), &self->file));
    uint64_t rows = STRIP_BYTES / MU_MAX(mu_stored_row_bytes(&self->shape, MU_GATE), 1);
    return create(self, (mu_expert_source){read_remote, .strip_rows = (uint32_t)rows}, out);
}

mu_status mu_supply_expert(mu_supply *supply, mu_fetcher **fetcher, uint32_t layer, uint32_t index,
                           mu_expert **out) {
    const mu_manifest *manifest = supply->manifest;
    MU_SCOPED(intake_clear)
    intake self = {
        .supply = supply,
        .shape = mu_layer_shape(manifest, layer),
        .key = MU_PB(read_expert_request, .fingerprint = (char *)manifest->fingerprint,
                     .path = supply->load->path, .quantize = manifest->quantized, .layer = layer,
                     .expert = index),
    };
    if (supply->checkpoint) {
        uint32_t rows = mu_checkpoint_strip_rows(supply->checkpoint, layer);
        mu_status status = create(&self, (mu_expert_source){read_local, .strip_rows = rows}, out);
        /* A file that has changed or gone since it was opened is as good as none. */
        if (status.code != MU_DATA_LOSS || supply->load->n_sources == 0)
            return status;
    }
    return mu_failed(take_cached(&self, out)) ? fetch(&self, fetcher, out) : MU_OK;
}
