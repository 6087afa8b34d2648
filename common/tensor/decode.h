/* Reading an expert's rows in a format that the kernels pack, however its files write them. */
#ifndef MU_TENSOR_DECODE_H
#define MU_TENSOR_DECODE_H

#include "tensor/expert_map.h"

/* Of rows that the part has. FP8 and biases come as f32, and MXFP4 in GGUF's blocks. */
MU_MUST_USE mu_status mu_decode_rows(const mu_layer_map *layer, uint32_t expert, mu_part part,
                                     uint32_t first_row, uint32_t row_count, void *out);

#endif
