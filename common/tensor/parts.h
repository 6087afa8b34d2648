/* A model's values, cut into the parts of its layout. */
#ifndef MU_TENSOR_PARTS_H
#define MU_TENSOR_PARTS_H

#include "base/blob.h"
#include "tensor/layout.h"

/* A blob for each part, or for each of the parameters' alone. Zeroed is empty. A blob with other
 * owners is never written to, so a shared copy is a snapshot. */
typedef struct mu_parts {
    mu_blob **blobs;
    size_t count;
} mu_parts;

/* Each is NULL. */
MU_MUST_USE mu_status mu_parts_create(size_t count, mu_parts *out);

/* Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_parts_pack(const mu_layout *layout, void *const *arrays, mu_parts *out);
MU_MUST_USE mu_status mu_parts_share(const mu_parts *parts, mu_parts *out);

/* Leaves them empty. Suits MU_SCOPED. */
void mu_parts_clear(mu_parts *parts);

#endif
