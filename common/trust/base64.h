/* Base64, with padding and no line ends. */
#ifndef MU_TRUST_BASE64_H
#define MU_TRUST_BASE64_H

#include <stddef.h>

#include "base/status.h"

/* The caller frees `*out`. */
MU_MUST_USE mu_status mu_base64_encode(const void *bytes, size_t size, char **out);

#endif
