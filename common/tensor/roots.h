/* What the --model-dir folders permit. Roots are as the operator typed them and are resolved at
 * each use, so one may appear after the process has started. */
#ifndef MU_TENSOR_ROOTS_H
#define MU_TENSOR_ROOTS_H

#include "base/path.h"
#include "base/strings.h"

/* Adds each root to `out`, resolved as far as it exists. PERMISSION_DENIED if there is none. */
MU_MUST_USE mu_status mu_roots_resolve(const mu_strings *roots, mu_strings *out);

/* Resolves a folder. PERMISSION_DENIED if it is outside the roots, whether or not it exists. */
MU_MUST_USE mu_status mu_roots_folder(const mu_strings *roots, const char *path, mu_path *out);

/* Resolves the file `name` in a folder that mu_roots_folder gave. It must end under a root too,
 * unless it is a snapshot's link to its own blob. */
MU_MUST_USE mu_status mu_roots_file(const mu_strings *roots, const char *folder, const char *name,
                                    mu_path *out);

#endif
