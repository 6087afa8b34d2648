/* Fetched experts, on the disk. Safe from any thread.
 *
 * The file FINGERPRINT-LAYER-EXPERT has an expert as ReadExpert gives it, and then the digits of
 * its checksum. Nothing is synced: a file that a crash has spoiled fails its check, and is deleted.
 * Those that were used longest ago make room for new ones. */
#ifndef MU_WORKER_EXPERTS_CACHE_H
#define MU_WORKER_EXPERTS_CACHE_H

#include "base/path.h"
#include "messages.h"
#include "tensor/checksum.h"

typedef struct mu_cache mu_cache;

/* Claims `folder`, and leaves alone any file in it that is not named as above. A `limit` of
 * UINT64_MAX means `usual`, or half of the disk's free space if that is less. */
MU_MUST_USE mu_status mu_cache_open(const char *folder, uint64_t limit, uint64_t usual,
                                    mu_cache **out);
void mu_cache_close(mu_cache *cache);
MU_DEFINE_DROP(mu_cache, mu_cache_close);

/* One file, read or written from start to end. Zeroed is closed. */
typedef struct mu_cache_file {
    mu_cache *cache;
    int fd;
    mu_path path;
    mu_hasher *hasher;
    uint64_t at, size; /* of the expert */
    bool unfinished;   /* being written */
} mu_cache_file;

/* Both take the fingerprint, the layer and the expert from `key`. Close `out` after a failure too.
 */
MU_MUST_USE mu_status mu_cache_find(mu_cache *cache, const mu_pb_read_expert_request *key,
                                    mu_cache_file *out);
MU_MUST_USE mu_status mu_cache_add(mu_cache *cache, const mu_pb_read_expert_request *key,
                                   uint64_t size, mu_cache_file *out);

/* The read that reaches the end is DATA_LOSS if any was wrong. */
MU_MUST_USE mu_status mu_cache_file_read(mu_cache_file *file, size_t size, void *out);

/* The write that reaches the end puts the file in the cache. */
MU_MUST_USE mu_status mu_cache_file_write(mu_cache_file *file, const void *bytes, size_t size);

/* Suits MU_SCOPED. */
void mu_cache_file_close(mu_cache_file *file);

/* Reads a range for a peer, from a file that has been checked. The context is the cache. */
mu_status mu_cache_lend(void *cache, const mu_pb_read_expert_request *wish, void *out);

#endif
