#include "dataset.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    IDX_OF_BYTES = 0x800,
    MOST_ITEMS = 1000000
};

/* An IDX file has its type and rank, each dimension's size, and then its values. */
static uint8_t *read_items(gzFile file, uint32_t rank, size_t item_size, size_t *count) {
    uint32_t header[4];
    if (gzfread(header, sizeof *header, 1 + rank, file) != 1 + rank ||
        ntohl(header[0]) != IDX_OF_BYTES + rank)
        return NULL;
    *count = ntohl(header[1]);
    uint8_t *items = *count > 0 && *count <= MOST_ITEMS ? calloc(*count, item_size) : NULL;
    if (items && gzfread(items, item_size, *count, file) == *count && gzgetc(file) < 0)
        return items;
    free(items);
    return NULL;
}

static uint8_t *read_file(const char *folder, const char *set, bool images, size_t *count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-ubyte.gz", folder, set,
             images ? "images-idx3" : "labels-idx1");
    gzFile file = gzopen(path, "rb");
    if (!file) {
        fprintf(stderr, "cannot read %s: %s; install dataset-fashion-mnist, or give --data\n", path,
                strerror(errno));
        return NULL;
    }
    uint8_t *items = read_items(file, images ? 3 : 1, images ? PIXELS : 1, count);
    gzclose(file);
    if (!items)
        fprintf(stderr, "%s is not a whole file of Fashion-MNIST\n", path);
    return items;
}

bool dataset_read(const char *folder, const char *set, dataset *out) {
    size_t labels = 0;
    out->images = read_file(folder, set, true, &out->count);
    out->labels = out->images ? read_file(folder, set, false, &labels) : NULL;
    if (!out->labels)
        return false;
    bool sound = labels == out->count;
    for (size_t i = 0; sound && i < labels; i++)
        sound = out->labels[i] < CLASSES;
    if (!sound)
        fprintf(stderr, "the labels of '%s' in %s do not suit its images\n", set, folder);
    return sound;
}

void dataset_clear(dataset *data) {
    free(data->images);
    free(data->labels);
    *data = (dataset){0};
}
