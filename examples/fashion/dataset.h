/* Fashion-MNIST, from the files of Debian's dataset-fashion-mnist. */
#ifndef FASHION_DATASET_H
#define FASHION_DATASET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PIXELS = 28 * 28,
    CLASSES = 10
};

typedef struct dataset {
    size_t count;
    uint8_t *images, *labels;
} dataset;

/* `set` is "train" or "t10k". Prints why, if it fails. Clear `out` either way. */
bool dataset_read(const char *folder, const char *set, dataset *out);
void dataset_clear(dataset *data);

#endif
