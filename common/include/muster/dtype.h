/* The types of a tensor's values. */
#ifndef MUSTER_DTYPE_H
#define MUSTER_DTYPE_H

/* The numbers are those of muster.v1.DataType. Values are little-endian. */
typedef enum mu_dtype {
    MU_DTYPE_NONE = 0,
    MU_F32 = 1,
    MU_F16 = 2,
    MU_BF16 = 3,
    /* The rest are for collectives and training. */
    MU_F64 = 4,
    MU_LONG_DOUBLE = 5,
    MU_I8 = 6,
    MU_I16 = 7,
    MU_I32 = 8,
    MU_I64 = 9,
    MU_U8 = 10,
    MU_U16 = 11,
    MU_U32 = 12,
    MU_U64 = 13,
    MU_BOOL = 14, /* a byte that is 0 or 1; collectives move it, but do not reduce it */
} mu_dtype;

#endif
