/* What a checkpoint's config.json says about its experts. */
#ifndef MU_TENSOR_CONFIG_H
#define MU_TENSOR_CONFIG_H

#include <limits.h>

#include "tensor/family.h"

#define MU_CONFIG_FILE "config.json"

typedef struct mu_config {
    const mu_family *family;
    mu_manifest manifest;       /* all but the formats and the fingerprint */
    uint32_t fp8_block[2];      /* the rows and the columns that share a scale, if it has FP8 */
    char weights[NAME_MAX + 1]; /* the file of weights or the index, if the config names one */
} mu_config;

/* `folder` is one that mu_roots_folder gave. `out->family` is set as soon as it is known, even if
 * the call then fails. */
MU_MUST_USE mu_status mu_config_read(const mu_strings *roots, const char *folder, mu_config *out);

#endif
