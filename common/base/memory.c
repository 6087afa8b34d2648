#include "base/memory.h"

#include <string.h>
#include <unistd.h>

void *mu_allocate(size_t count, size_t size) {
    return calloc(MU_MAX(count, 1), size);
}

mu_status mu_reserve(void *variable, size_t *capacity, size_t count, size_t size) {
    if (count <= *capacity)
        return MU_OK;
    size_t wanted = MU_MAX(count, 2 * *capacity);
    void *items = NULL;
    memcpy(&items, variable, sizeof items);
    MU_TRY(mu_allocated(items = reallocarray(items, wanted, size)));
    memcpy(variable, &items, sizeof items);
    *capacity = wanted;
    return MU_OK;
}

void mu_free_drop(void *variable) {
    void *memory = NULL;
    memcpy(&memory, variable, sizeof memory);
    free(memory);
}

void mu_fd_drop(int *fd) {
    if (*fd >= 0)
        close(mu_fd_take(fd));
}
