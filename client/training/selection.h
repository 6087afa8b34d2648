/* Where top-k cuts a model, found in three passes over its values and with no copy of them.
 *
 * Magnitudes are in the order of their bits. Each pass counts the next digit of those that begin
 * like the k-th largest, which tells that digit of it. */
#ifndef MU_CLIENT_TRAINING_SELECTION_H
#define MU_CLIENT_TRAINING_SELECTION_H

#include "tensor/gradient.h"

enum {
    MU_DIGIT_BITS = 11
};

typedef struct mu_selection {
    uint32_t known;        /* the digits that have been found */
    unsigned unknown_bits; /* below those */
    uint64_t wanted;       /* of the magnitudes that begin so */
    uint64_t tallies[1 << MU_DIGIT_BITS];
} mu_selection;

/* `k` is from 1 to the number of values. */
void mu_selection_begin(mu_selection *selection, uint64_t k);

/* Each pass counts every value once, in any pieces. */
void mu_selection_count(mu_selection *selection, const float *values, size_t count);

/* Ends a pass. True, with `*out` set, if that was the last. */
bool mu_selection_end_pass(mu_selection *selection, mu_cut *out);

#endif
