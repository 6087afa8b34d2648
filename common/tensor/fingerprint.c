#include "tensor/fingerprint.h"

#include <fcntl.h>
#include <string.h>

#include <xxhash.h>

#include "base/file.h"
#include "base/text.h"

/* Machines compare fingerprints and the coordinator stores them, so what is hashed is as fixed as
 * the protocol. */
enum {
    SAMPLE_BYTES = 1024
};

typedef struct sampler {
    XXH3_state_t *hash;
    mu_expert_shape shape; /* of the layer in hand */
    const mu_shard *shard; /* the one that `fd` reads */
    int fd;
} sampler;

typedef mu_status sample_step(const sampler *samples, uint64_t offset, size_t size);

static void sampler_drop(const sampler *samples) {
    XXH3_freeState(samples->hash);
    mu_fd_drop(&samples->fd);
}

static mu_status turn_to(sampler *samples, const mu_shard *shard) {
    if (samples->shard == shard)
        return MU_OK;
    mu_fd_drop(&samples->fd);
    samples->fd = -1;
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
    XXH3_128bits_update(samples->hash, sample, size);
    return MU_OK;
}

static mu_status for_each_sample(sampler *samples, const mu_expert_places *experts, uint32_t count,
                                 sample_step *step) {
    for (uint32_t expert = 0; expert < count; expert++) {
        for (mu_projection i = MU_GATE; i < MU_PROJECTIONS; i++) {
            const mu_matrix_place *matrix = &experts[expert].matrices[i];
            MU_TRY(turn_to(samples, matrix->shard));
            uint64_t bytes = mu_projection_bytes(&samples->shape, i);
            size_t size = (size_t)MU_MIN(bytes, SAMPLE_BYTES);
            MU_TRY(step(samples, matrix->offset + (bytes - size) / 2, size));
        }
    }
    return MU_OK;
}

/* "mixed" unless every matrix has one format. */
static const char *format_name(const mu_manifest *manifest, bool *mixed) {
    mu_format first = MU_FORMAT_NONE;
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        for (size_t i = 0; i < MU_PROJECTIONS && manifest->sparse[layer]; i++) {
            first = first ? first : manifest->formats[layer][i];
            *mixed |= manifest->formats[layer][i] != first;
        }
    }
    return *mixed ? "mixed" : mu_formats[first].name;
}

static void hash_manifest(XXH3_state_t *hash, const mu_manifest *manifest) {
    const mu_expert_shape *shape = &manifest->shape;
    bool mixed = false;
    char text[160] = "";
    mu_text_append(text, sizeof text, "%s %s %u %u %d %u %u\n", manifest->model_type,
                   format_name(manifest, &mixed), shape->hidden, shape->inner,
                   (int)shape->activation, manifest->layers, manifest->experts);
    if (manifest->quantized)
        mu_text_append(text, sizeof text, "to %u bits\n", manifest->quantized);
    XXH3_128bits_update(hash, text, strlen(text));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        XXH3_128bits_update(hash, manifest->sparse[layer] ? "s" : "d", 1);
    if (mixed)
        XXH3_128bits_update(hash, manifest->formats, manifest->layers * sizeof *manifest->formats);
}

mu_status mu_fingerprint_take(const mu_expert_map *map, mu_manifest *manifest) {
    MU_SCOPED(sampler_drop) sampler samples = {.hash = XXH3_createState(), .fd = -1};
    MU_TRY(mu_allocated(samples.hash));
    XXH3_128bits_reset(samples.hash);
    hash_manifest(samples.hash, manifest);
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        if (!manifest->sparse[layer])
            continue;
        samples.shape = mu_layer_shape(manifest, layer);
        /* Asking for a whole layer's samples first lets a cold disk fetch them side by side. */
        MU_TRY(for_each_sample(&samples, map->layers[layer], manifest->experts, request_sample));
        MU_TRY(for_each_sample(&samples, map->layers[layer], manifest->experts, hash_sample));
    }
    XXH128_canonical_t digest;
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(samples.hash));
    mu_text_hex(digest.digest, sizeof digest.digest, manifest->fingerprint);
    return MU_OK;
}
