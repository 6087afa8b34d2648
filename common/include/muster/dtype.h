/* The types of a tensor's values. */
#ifndef MUSTER_DTYPE_H
#define MUSTER_DTYPE_H

/* The numbers are those of muster.v1.DataType. Values are little-endian. */
typedef enum mu_dtype {
    MU_DTYPE_NONE = 0,
    MU_F32 = 1,
    MU_F16 = 2,
    MU_BF16 = 3,
} mu_dtype;

#endif
