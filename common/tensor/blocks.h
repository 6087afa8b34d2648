/* Taking the blocks of the quantised formats apart. */
#ifndef MU_TENSOR_BLOCKS_H
#define MU_TENSOR_BLOCKS_H

#include "tensor/format.h"

/* Any format's block, in order. A group's scale is `scale` times its byte, if it has one, and its
 * base likewise. What a format lacks is left as it was. */
typedef struct mu_open_block {
    uint8_t codes[MU_LONG_BLOCK]; /* first, for those who take several blocks at once */
    uint16_t scale;               /* an f16, or for a power of two the exponent of an f32 */
    uint16_t base;                /* an f16 */
    int8_t group_scales[16], group_bases[16];
} mu_open_block;

/* Any bytes are a block. `stored` need not be aligned. */
typedef void (*mu_block_opener)(const uint8_t *stored, mu_open_block *out);

/* `format` is quantised. */
mu_block_opener mu_block_opener_of(mu_format format);

#endif
