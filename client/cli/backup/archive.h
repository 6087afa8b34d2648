/* The format of a backup, which is written and read in one pass so that it can go through a pipe.
 *
 *     "muster backup 1\n"
 *     for each file: "SIZE PATH\n", in decimal and relative to the state folder; then its bytes
 *     "end\n"
 *     the XXH3-128 of all that, in 32 hex digits and a line end */
#ifndef MU_CLI_BACKUP_ARCHIVE_H
#define MU_CLI_BACKUP_ARCHIVE_H

#include <stdio.h>

#include "base/path.h"
#include "tensor/checksum.h"

/* Set `file` and zero the rest. */
typedef struct mu_archive {
    FILE *file; /* borrowed */
    mu_hasher *hasher;
    uint8_t *chunk;
} mu_archive;

/* Suits MU_SCOPED. */
void mu_archive_clear(mu_archive *archive);

MU_MUST_USE mu_status mu_archive_begin_writing(mu_archive *archive);
MU_MUST_USE mu_status mu_archive_add_file(mu_archive *archive, const char *path, int fd,
                                          uint64_t size);
MU_MUST_USE mu_status mu_archive_add_bytes(mu_archive *archive, const char *path, const void *bytes,
                                           size_t size);
MU_MUST_USE mu_status mu_archive_finish(mu_archive *archive);

/* Writes every file under `folder`, durably and for its owner alone. Only success shows that they
 * are sound. */
MU_MUST_USE mu_status mu_archive_unpack(mu_archive *archive, const char *folder);

#endif
