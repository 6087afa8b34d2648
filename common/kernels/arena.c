#include "kernels/arena.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/text.h"
#include "kernels/sizes.h"

#define HUGE_PAGE (2 * MU_MIB)
#define REGION (128 * MU_MIB)

/* Whole pages would waste too much of a block with fewer than this, so it comes from the heap. */
#define LEAST_PAGES 32

struct mu_arena {
    pthread_mutex_t lock;
    mu_block spare; /* what is left of the latest region */
};

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool is_mapped(uint64_t size) {
    return size >= LEAST_PAGES * page_size();
}

static void unmap(unsigned char *data, size_t size) {
    if (size > 0)
        munmap(data, size);
}

static mu_status map_region(size_t size, mu_block *out) {
    unsigned char *start =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return MU_ERRNO(errno, "cannot map %s", mu_format_bytes(size).text);
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    *out = (mu_block){.data = start + skipped, .size = size};
    unmap(start, skipped);
    unmap(out->data + size, HUGE_PAGE - skipped);
    /* Only advice: small pages work too. */
    madvise(out->data, size, MADV_HUGEPAGE);
    return MU_OK;
}

static mu_status carve(mu_block *spare, size_t size, mu_block *out) {
    if (spare->size < size) {
        mu_block region = {0};
        MU_TRY(map_region(MU_MAX(REGION, mu_round_up(size, HUGE_PAGE)), &region));
        unmap(spare->data, spare->size);
        *spare = region;
    }
    *out = (mu_block){.data = spare->data, .size = size};
    spare->data += size;
    spare->size -= size;
    return MU_OK;
}

static mu_status take_from_heap(size_t size, mu_block *out) {
    unsigned char *data = aligned_alloc(MU_CACHE_LINE, size);
    MU_TRY(mu_allocated(data));
    *out = (mu_block){.data = memset(data, 0, size), .size = size};
    return MU_OK;
}

mu_status mu_arena_create(mu_arena **out) {
    MU_TRY(MU_NEW(*out));
    pthread_mutex_init(&(*out)->lock, NULL);
    return MU_OK;
}

void mu_arena_destroy(mu_arena *arena) {
    unmap(arena->spare.data, arena->spare.size);
    pthread_mutex_destroy(&arena->lock);
    free(arena);
}

uint64_t mu_block_footprint(uint64_t size) {
    return mu_round_up(size, is_mapped(size) ? page_size() : MU_CACHE_LINE);
}

mu_status mu_arena_take(mu_arena *arena, uint64_t size, mu_block *out) {
    size_t footprint = mu_block_footprint(size);
    if (!is_mapped(footprint))
        return take_from_heap(footprint, out);
    MU_LOCKED(&arena->lock);
    return carve(&arena->spare, footprint, out);
}

void mu_block_release(mu_block *block) {
    if (is_mapped(block->size))
        unmap(block->data, block->size);
    else
        free(block->data);
    *block = (mu_block){0};
}
