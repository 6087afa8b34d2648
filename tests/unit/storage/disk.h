/* A disk that fails when it is told to, and knows what a power loss would leave. It takes the place
 * of libc's functions for the whole program, so that SQLite gets it too.
 *
 * A file's bytes are safe once it has been flushed, and its name once its folder has. */
#ifndef MU_TESTS_STORAGE_DISK_H
#define MU_TESTS_STORAGE_DISK_H

#include <stdbool.h>
#include <stddef.h>

#include "tensor/checksum.h"

typedef enum disk_fault {
    DISK_SOUND,
    DISK_FAILS_ONCE,
    DISK_FILLS, /* half of that write is made, and nothing has room afterwards */
} disk_fault;

/* The operations are each write, change of size, flush, rename and new folder. */
typedef struct disk_plan {
    disk_fault fault;
    size_t at;                     /* the number of the operation, from 0 */
    bool cannot_exchange;          /* two names, as on NFS */
    void (*before)(void *context); /* each operation; may be NULL */
    void *context;
} disk_plan;

/* `root` is an empty folder. */
void disk_mount(const char *root, disk_plan plan);
void disk_unmount(void);

/* Ends the fault, and returns whether it had struck. */
bool disk_mend(void);

/* Of what was not flushed. */
typedef enum disk_loss {
    DISK_LOSES_NOTHING, /* as when only the process is killed */
    DISK_LOSES_ALL,
    DISK_LOSES_BYTES, /* but no names */
    DISK_LOSES_SOME,  /* by chance for each file and folder, and a write may be torn */
    DISK_LOSSES
} disk_loss;

/* Makes `folder` a copy of the root as a crash would leave it now, and returns a digest of it. */
mu_checksum disk_copy(disk_loss loss, const char *folder);

#endif
