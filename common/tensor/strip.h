/* A GGUF model without its experts, for a host. docs/llama.md has the format. */
#ifndef MU_TENSOR_STRIP_H
#define MU_TENSOR_STRIP_H

#include "tensor/checkpoint.h"
#include "tensor/gguf.h"

/* What a stripped file says of the model. Zeroed is empty. */
typedef struct mu_stripped {
    char fingerprint[sizeof((mu_manifest *)0)->fingerprint];
    char source[256]; /* the whole model's file name */
    mu_gguf experts;  /* the tensors that were left out, with no offsets */
    size_t kept;      /* how many were not */
} mu_stripped;

/* Fails unless it is GGUF. */
MU_MUST_USE mu_status mu_strip_check(const mu_checkpoint *checkpoint);

/* Strips a checkpoint that passes that check, into the empty file `fd`, which messages call `name`.
 */
MU_MUST_USE mu_status mu_strip_write(const mu_checkpoint *checkpoint, int fd, const char *name);

/* NOT_FOUND for a GGUF file that is not stripped. Clear `out` after a failure too. Messages lack
 * the path. */
MU_MUST_USE mu_status mu_stripped_read(int fd, uint64_t size, mu_stripped *out);
void mu_stripped_clear(mu_stripped *stripped);

#endif
