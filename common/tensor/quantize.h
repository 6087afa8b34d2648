/* Making quantised blocks from floats. */
#ifndef MU_TENSOR_QUANTIZE_H
#define MU_TENSOR_QUANTIZE_H

#include "base/status.h"
#include "tensor/format.h"

/* The format with 8 or 4 bits a weight. `bits` may come from a peer. */
MU_MUST_USE mu_status mu_quantized_format(uint32_t bits, mu_format *out);

/* Into a format that mu_quantized_format gave. `count` is a multiple of MU_RUN. INVALID_ARGUMENT
 * for a value that no block can hold. */
MU_MUST_USE mu_status mu_quantize(mu_dtype from, const void *values, size_t count, mu_format to,
                                  void *out);

#endif
