/* Reading files, and writing them so that they survive a power loss. */
#ifndef MU_BASE_FILE_H
#define MU_BASE_FILE_H

#include <dirent.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/status.h"

/* Opens a regular file to read. Anything that could block, such as a pipe, is refused. */
MU_MUST_USE mu_status mu_file_open(const char *path, int *fd, uint64_t *size);

/* Reads exactly `size` bytes; DATA_LOSS if the file ends first. The message lacks the path. */
MU_MUST_USE mu_status mu_file_read_at(int fd, uint64_t offset, size_t size, void *out);

/* Reads a text file of at most `limit` bytes, trimmed by mu_text_trim. The caller frees `*out`. */
MU_MUST_USE mu_status mu_file_read_text(const char *path, size_t limit, char **out);

/* Replaces `name` in `folder` with a file that only its owner can read. After a crash the file is
 * whole, old or new; once this returns it is new. */
MU_MUST_USE mu_status mu_file_replace(const char *folder, const char *name, const char *text);
MU_MUST_USE mu_status mu_file_replace_bytes(const char *folder, const char *name, const void *bytes,
                                            size_t size);

/* A new file that gets its name only when it is whole. Start from MU_FILE_DRAFT. */
typedef struct mu_file_draft {
    int fd;
    const char *path;  /* borrowed */
    mu_path temporary; /* empty unless the file system has no nameless files */
} mu_file_draft;

#define MU_FILE_DRAFT ((mu_file_draft){.fd = -1})

/* Both fail with ALREADY_EXISTS if `path` is there, which is never replaced. The umask applies to
 * `mode`. Once it is published the file is on the disk. */
MU_MUST_USE mu_status mu_file_draft_begin(const char *path, mode_t mode, mu_file_draft *out);
MU_MUST_USE mu_status mu_file_draft_publish(mu_file_draft *draft);

/* Leaves nothing of one that was not published. Suits MU_SCOPED. */
void mu_file_draft_close(mu_file_draft *draft);

/* Writes exactly `size` bytes. The message lacks the path. */
MU_MUST_USE mu_status mu_file_write_at(int fd, uint64_t offset, size_t size, const void *bytes);

/* Makes the names in a folder survive a power loss; or those in the one that holds `path`. */
MU_MUST_USE mu_status mu_folder_sync(const char *path);
MU_MUST_USE mu_status mu_folder_sync_parent(const char *path);

/* Makes a folder and its missing parents, open to their owner only. */
MU_MUST_USE mu_status mu_folder_create(const char *path);

/* Makes a state folder and claims it until `*fd` is closed. Fails if another process has it. */
MU_MUST_USE mu_status mu_folder_claim(const char *path, int *fd);

/* Removes a folder with all that is in it, without following links. */
MU_MUST_USE mu_status mu_folder_remove(const char *path);

MU_DEFINE_DROP(DIR, closedir);

#endif
