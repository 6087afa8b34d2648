/* Packing a folder for a group's members. */
#ifndef MU_CLIENT_GROUPS_SHIP_H
#define MU_CLIENT_GROUPS_SHIP_H

#include "base/blob.h"

#define MU_MAX_SHIPPED_BYTES (512 * MU_MIB)

/* Makes its frames. Left out are .git, __pycache__, virtual environments, special files, the
 * keys beside a ca.pem, and all whose name or relative path matches one of `excludes`, which ends
 * with NULL or is NULL. */
MU_MUST_USE mu_status mu_ship_pack(const char *folder, const char *const *excludes, mu_blob **out);

#endif
