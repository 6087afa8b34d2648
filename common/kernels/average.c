#include "kernels/average.h"

#include "base/memory.h"

enum {
    BLOCK_VALUES = 512
};

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* `wide` holds the sum of 65536 values of `type`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses. */
#define AVERAGE(name, type, wide)                                                 \
    static void name(const mu_reduction *reduction, size_t first, size_t count) { \
        wide sums[BLOCK_VALUES];                                                  \
        const type *values = reduction->inputs[0];                                \
        for (size_t i = 0; i < count; i++)                                        \
            sums[i] = (wide)values[first + i];                                    \
        for (size_t input = 1; input < reduction->input_count; input++) {         \
            values = reduction->inputs[input];                                    \
            for (size_t i = 0; i < count; i++)                                    \
                sums[i] += values[first + i];                                     \
        }                                                                         \
        type *out = reduction->out;                                               \
        for (size_t i = 0; i < count; i++)                                        \
            out[first + i] = (type)(sums[i] / (wide)reduction->input_count);      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

AVERAGE(average_i8, int8_t, int32_t)
AVERAGE(average_i16, int16_t, int32_t)
AVERAGE(average_i32, int32_t, int64_t)
AVERAGE(average_i64, int64_t, int128)
AVERAGE(average_u8, uint8_t, uint32_t)
AVERAGE(average_u16, uint16_t, uint32_t)
AVERAGE(average_u32, uint32_t, uint64_t)
AVERAGE(average_u64, uint64_t, uint128)

static void (*const averages[MU_DTYPES])(const mu_reduction *, size_t first, size_t count) = {
    [MU_I8] = average_i8, [MU_I16] = average_i16, [MU_I32] = average_i32, [MU_I64] = average_i64,
    [MU_U8] = average_u8, [MU_U16] = average_u16, [MU_U32] = average_u32, [MU_U64] = average_u64,
};

void mu_average_integers(const mu_reduction *reduction) {
    for (size_t first = 0; first < reduction->count; first += BLOCK_VALUES)
        averages[reduction->dtype](reduction, first,
                                   MU_MIN(BLOCK_VALUES, reduction->count - first));
}
