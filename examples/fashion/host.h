#ifndef FASHION_HOST_H
#define FASHION_HOST_H

#include <muster/status.h>

#include "dataset.h"

enum {
    MOST_TRAINERS = 64
};

typedef struct plan {
    const char *data_dir, *state_dir;
    uint32_t trainers;
    uint64_t steps, seed;
    double topk_ratio; /* 0 means no compression */
} plan;

/* Embeds a coordinator, starts this program again for each trainer, and prints how the weights do
 * on `test_set` until the run is finished. A run that the state folder holds goes on as it was. */
mu_status host(const plan *wish, const dataset *test_set);

#endif
