#include "client/training/selection.h"

#include <string.h>

#include "base/memory.h"

#define MAGNITUDE_BITS 31
#define MAGNITUDE_MASK 0x7FFFFFFFU

static unsigned next_digit_bits(const mu_selection *selection) {
    return MU_MIN(selection->unknown_bits, (unsigned)MU_DIGIT_BITS);
}

void mu_selection_begin(mu_selection *selection, uint64_t k) {
    *selection = (mu_selection){.unknown_bits = MAGNITUDE_BITS, .wanted = k};
}

void mu_selection_count(mu_selection *selection, const float *values, size_t count) {
    unsigned width = next_digit_bits(selection);
    unsigned shift = selection->unknown_bits - width;
    uint32_t least = selection->known << width;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, &values[i], sizeof bits);
        uint32_t digit = ((bits & MAGNITUDE_MASK) >> shift) - least;
        if (digit < 1U << width)
            selection->tallies[digit]++;
    }
}

bool mu_selection_end_pass(mu_selection *selection, mu_cut *out) {
    unsigned width = next_digit_bits(selection);
    uint32_t digit = (1U << width) - 1;
    for (; digit > 0 && selection->tallies[digit] < selection->wanted; digit--)
        selection->wanted -= selection->tallies[digit];
    selection->known = selection->known << width | digit;
    selection->unknown_bits -= width;
    memset(selection->tallies, 0, sizeof selection->tallies);
    if (selection->unknown_bits > 0)
        return false;
    memcpy(&out->magnitude, &selection->known, sizeof out->magnitude);
    out->ties = selection->wanted;
    return true;
}
