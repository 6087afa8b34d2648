/* One rank, driven from standard input, on libmuster's public functions.
 *
 *     test-c-rank JOB RANK
 *
 * A line "METHOD DTYPE OP ROOT COUNT FILE" starts a call on the values in FILE. An empty line waits
 * for them all, last first, replaces each file with its result, and prints "CODE MESSAGE". */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "client/handles.h"
#include "tensor/dtype.h"

enum {
    MAX_CALLS = 128,
    MAX_RANKS = 16
};

typedef struct call {
    mu_collective wish;
    uint64_t number;
    char line[4096];
    const char *path;
    void *values;
    size_t counts[MAX_RANKS];
} call;

MU_DEFINE_DROP(FILE, fclose);

static size_t value_bytes(const call *self) {
    return mu_dtype_lookup(self->wish.dtype)->bytes;
}

static mu_status start(mu_communicator *communicator, call *self) {
    char *at = self->line;
    mu_collective *wish = &self->wish;
    *wish = (mu_collective){.size = sizeof *wish, .counts = self->counts};
    wish->method = (mu_collective_method)strtoul(at, &at, 10);
    wish->dtype = (mu_dtype)strtoul(at, &at, 10);
    wish->op = (mu_op)strtoul(at, &at, 10);
    wish->root = (uint32_t)strtoul(at, &at, 10);
    wish->count = strtoul(at, &at, 10);
    self->path = strtok(at + 1, "\n");

    /* Everything is done in place. */
    bool gathers = wish->method == MU_ALLGATHER;
    size_t bytes = wish->count * value_bytes(self);
    size_t rows = gathers ? mu_communicator_world_size(communicator) : 1;
    MU_TRY(mu_allocated(self->values = mu_allocate(rows, bytes)));
    char *own = (char *)self->values + (gathers ? mu_communicator_rank(communicator) * bytes : 0);
    MU_SCOPED(FILE_drop) FILE *file = fopen(self->path, "rb");
    if (!file || fread(own, 1, bytes, file) != bytes)
        return MU_ERROR(MU_INTERNAL, "cannot read %s", self->path);
    wish->input = own;
    wish->output = self->values;
    wish->gathered = &self->values;
    for (size_t i = 0; i < rows; i++)
        self->counts[i] = wish->count;
    return mu_collective_start(communicator, wish, &self->number);
}

static mu_status finish(mu_communicator *communicator, call *self) {
    MU_TRY(mu_collective_wait(communicator, self->number));
    size_t count = 0;
    for (size_t i = 0; i < MAX_RANKS; i++)
        count += self->counts[i];
    MU_SCOPED(FILE_drop) FILE *file = fopen(self->path, "wb");
    if (!file || fwrite(self->values, value_bytes(self), count, file) != count)
        return MU_ERROR(MU_INTERNAL, "cannot write %s", self->path);
    return MU_OK;
}

static void report(mu_status status) {
    printf("%d %s\n", status.code, status.message);
    fflush(stdout);
}

/* Whether there may be more. */
static bool run_batch(mu_communicator *communicator) {
    static call calls[MAX_CALLS];
    memset(calls, 0, sizeof calls);
    mu_status status = MU_OK;
    size_t count = 0;
    while (fgets(calls[count].line, sizeof calls->line, stdin) && *calls[count].line != '\n') {
        if (!mu_failed(status))
            status = start(communicator, &calls[count]);
        count++;
    }
    for (size_t i = count; i-- > 0;) {
        if (!mu_failed(status))
            status = finish(communicator, &calls[i]);
        if (calls[i].values != calls[i].wish.output)
            free(calls[i].wish.output);
        free(calls[i].values);
    }
    if (count > 0)
        report(status);
    return count > 0;
}

int main(int argc, char **argv) {
    MU_SCOPED(mu_cluster_drop) mu_cluster *cluster = NULL;
    MU_SCOPED(mu_communicator_drop) mu_communicator *communicator = NULL;
    mu_status status = argc == 3 ? mu_connect(NULL, &cluster) : MU_ERROR(MU_INTERNAL, "usage");
    if (!mu_failed(status))
        status = mu_communicator_open(cluster, argv[1], (uint32_t)strtoul(argv[2], NULL, 10),
                                      &communicator);
    report(status);
    while (communicator && run_batch(communicator))
        continue;
    return 0;
}
