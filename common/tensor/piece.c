#include "tensor/piece.h"

#include <string.h>

#include "base/text.h"

const char *mu_method_name(mu_collective_method method) {
    static const char *const names[] = {
        [MU_ALLREDUCE] = "Allreduce", [MU_ALLGATHER] = "Allgather", [MU_ALLGATHERV] = "AllgatherV",
        [MU_BROADCAST] = "Broadcast", [MU_BARRIER] = "Barrier",
    };
    return (size_t)method < MU_COUNT(names) ? names[method] : NULL;
}

mu_ranks_text mu_format_ranks(const uint32_t *ranks, size_t count) {
    static const char widest[] = ", 4294967295-4294967295 and 4096 more";
    mu_ranks_text out;
    MU_SET_TEXT(out.text, count == 0 ? "no rank" : count == 1 ? "rank" : "ranks");
    size_t first = 0;
    while (first < count && strlen(out.text) + sizeof widest <= sizeof out.text) {
        size_t last = first;
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        mu_text_append(out.text, sizeof out.text, "%s %u", first ? "," : "", ranks[first]);
        if (last > first + 1)
            mu_text_append(out.text, sizeof out.text, "-%u", ranks[last]);
        first = last > first + 1 ? last + 1 : first + 1;
    }
    if (first < count)
        mu_text_append(out.text, sizeof out.text, " and %zu more", count - first);
    return out;
}
