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
    size_t size;           /* of a sample */
    uint64_t start;        /* of a sample in its matrix */
    const mu_shard *shard; /* the one that `fd` reads */
    int fd;
} sampler;

typedef mu_status sample_step(const sampler *samples, uint64_t offset);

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

static mu_status request_sample(const sampler *samples, uint64_t offset) {
    (void)posix_fadvise(samples->fd, (off_t)offset, (off_t)samples->size, POSIX_FADV_WILLNEED);
    return MU_OK;
}

static mu_status hash_sample(const sampler *samples, uint64_t offset) {
    uint8_t sample[SAMPLE_BYTES];
    MU_TRY(mu_within(mu_file_read_at(samples->fd, offset, samples->size, sample), "%s",
                     samples->shard->name));
    XXH3_128bits_update(samples->hash, sample, samples->size);
    return MU_OK;
}

static mu_status for_each_sample(sampler *samples, const mu_expert_places *experts, uint32_t count,
                                 sample_step *step) {
    for (uint32_t expert = 0; expert < count; expert++) {
        for (size_t i = 0; i < MU_PROJECTIONS; i++) {
            const mu_matrix_place *matrix = &experts[expert].matrices[i];
            MU_TRY(turn_to(samples, matrix->shard));
            MU_TRY(step(samples, matrix->offset + samples->start));
        }
    }
    return MU_OK;
}

static void hash_manifest(XXH3_state_t *hash, const mu_manifest *manifest) {
    const mu_expert_shape *shape = &manifest->shape;
    char text[160] = "";
    mu_text_append(text, sizeof text, "%s %s %u %u %d %u %u\n", manifest->model_type,
                   mu_dtype_lookup(shape->dtype)->name, shape->hidden, shape->inner,
                   (int)shape->activation, manifest->layers, manifest->experts);
    XXH3_128bits_update(hash, text, strlen(text));
    for (uint32_t layer = 0; layer < manifest->layers; layer++)
        XXH3_128bits_update(hash, manifest->sparse[layer] ? "s" : "d", 1);
}

mu_status mu_fingerprint_take(const mu_expert_map *map, mu_manifest *manifest) {
    MU_SCOPED(sampler_drop) sampler samples = {.hash = XXH3_createState(), .fd = -1};
    MU_TRY(mu_allocated(samples.hash));
    uint64_t matrix_bytes = mu_projection_bytes(&manifest->shape);
    samples.size = (size_t)MU_MIN(matrix_bytes, SAMPLE_BYTES);
    samples.start = (matrix_bytes - samples.size) / 2;

    XXH3_128bits_reset(samples.hash);
    hash_manifest(samples.hash, manifest);
    for (uint32_t layer = 0; layer < manifest->layers; layer++) {
        if (!manifest->sparse[layer])
            continue;
        /* Asking for a whole layer's samples first lets a cold disk fetch them side by side. */
        MU_TRY(for_each_sample(&samples, map->layers[layer], manifest->experts, request_sample));
        MU_TRY(for_each_sample(&samples, map->layers[layer], manifest->experts, hash_sample));
    }
    XXH128_canonical_t digest;
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(samples.hash));
    mu_text_hex(digest.digest, sizeof digest.digest, manifest->fingerprint);
    return MU_OK;
}
