#include "tensor/fingerprint.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/checksum.h"

/* Machines compare fingerprints and the coordinator stores them, so what is hashed is as fixed as
 * the protocol. */
enum {
    SAMPLE_BYTES = 1024
};

typedef struct sampler {
    mu_hasher *hash;
    const mu_shard *shard; /* the one that `fd` reads */
    int fd;
} sampler;

typedef mu_status sample_step(const sampler *samples, uint64_t offset, size_t size);

static void sampler_drop(sampler *samples) {
    mu_hasher_drop(&samples->hash);
    mu_fd_drop(&samples->fd);
}

static mu_status turn_to(sampler *samples, const mu_shard *shard) {
    if (samples->shard == shard)
        return MU_OK;
    mu_fd_drop(&samples->fd);
    samples->shard = shard;
    return mu_shard_open(shard, &samples->fd);
}

static mu_status request_sample(const sampler *samples, uint64_t offset, size_t size) {
    (void)posix_fadvise(samples->fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
    return MU_OK;
}

static mu_status hash_sample(const sampler *samples, uint64_t offset, size_t size) {
    uint8_t sample[SAMPLE_BYTES];
    MU_TRY(
        mu_within(mu_file_read_at(samples->fd, offset, size, sample), "%s", samples->shard->name));
    mu_hasher_add(samples->hash, sample, size);
    return MU_OK;
}

static mu_status for_each_sample(sampler *samples, const mu_layer_map *layer, uint32_t experts,
                                 sample_step *step) {
    for (uint32_t expert = 0; expert < experts; expert++) {
        for (size_t slot = 0; slot < MU_SLOTS; slot++) {
            const mu_grid_place *place = &layer->places[expert][slot];
            if (!place->shard)
                continue;
            MU_TRY(turn_to(samples, place->shard));
            uint64_t bytes = mu_grid_span(&layer->fields[slot].grid);
            size_t size = (size_t)MU_MIN(bytes, SAMPLE_BYTES);
            MU_TRY(step(samples, place->offset + (bytes - size) / 2, size));
        }
    }
    return MU_OK;
}

static void hash_manifest(mu_hasher *hash, const mu_manifest *manifest) {
    const mu_expert_shape *shape = &manifest->shape;
    mu_format only = mu_only_format(manifest);
    char text[160] = "";
    mu_text_append(text, sizeof text, "%s %s %u %u %d %u %u\n", manifest->model_type,
                   only ? mu_formats[only].name : "mixed", shape->hidden, shape->inner,
                   (int)shape->activation, manifest->layers, manifest->experts);
    if (manifest->quantized)
        mu_text_append(text, sizeof text, "to %u bits\n", manifest->quantized);
    mu_hasher_add(hash, text, strlen(text));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        mu_hasher_add(hash, manifest->sparse[layer] ? "s" : "d", 1);
    if (!only)
        mu_hasher_add(hash, manifest->formats, manifest->layers * sizeof *manifest->formats);
}

mu_status mu_fingerprint_take(const mu_expert_map *map, mu_manifest *manifest) {
    MU_SCOPED(sampler_drop) sampler samples = {.fd = -1};
    MU_TRY(mu_hasher_create(&samples.hash));
    hash_manifest(samples.hash, manifest);
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        if (!manifest->sparse[layer])
            continue;
        /* Asking for a whole layer's samples first lets a cold disk fetch them side by side. */
        MU_TRY(for_each_sample(&samples, &map->layers[layer], manifest->experts, request_sample));
        MU_TRY(for_each_sample(&samples, &map->layers[layer], manifest->experts, hash_sample));
    }
    MU_SET_TEXT(manifest->fingerprint, mu_hasher_checksum(samples.hash).text);
    return MU_OK;
}

mu_status mu_fingerprint_check(const char *text) {
    if (strspn(text, "0123456789abcdef") != MU_CHECKSUM_DIGITS || text[MU_CHECKSUM_DIGITS])
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%.40s' is not a fingerprint", text);
    return MU_OK;
}
