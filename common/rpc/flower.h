/* The messages of Flower's protocol, as a server sees them: instructions are only encoded, and
 * results only decoded. */
#ifndef MU_RPC_FLOWER_H
#define MU_RPC_FLOWER_H

#include "rpc/control.h"
#include "rpc/unread.h"
#include "tensor/manifest.h"
#include "tensor/npy.h"

/* All that protobuf allows. */
#define MU_MAX_FLOWER_BYTES ((size_t)INT32_MAX)

typedef enum mu_flower_verb {
    MU_FLOWER_NOTHING,
    MU_FLOWER_GET_PARAMETERS,
    MU_FLOWER_FIT,
    MU_FLOWER_EVALUATE,
    MU_FLOWER_DISCONNECT,
} mu_flower_verb;

/* Its values begin at `offset` in the first of `blobs`, and run on through as many as they need. */
typedef struct mu_flower_array {
    mu_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    mu_blob *const *blobs;
    size_t offset;
    uint64_t bytes;
} mu_flower_array;

/* Borrows everything. Once it is encoded, it shares the blobs. */
typedef struct mu_flower_instruction {
    mu_flower_verb verb;
    const mu_flower_array *arrays;
    size_t array_count;
    mu_pb_config_entry *const *config;
    size_t config_count;
} mu_flower_instruction;

typedef struct mu_flower_metric {
    char name[MU_NAME_SIZE];
    double value;
} mu_flower_metric;

typedef struct mu_flower_result {
    mu_flower_verb verb; /* that it answers; MU_FLOWER_NOTHING if none that is ever sent */
    int32_t code;        /* 0 for success */
    char remark[256];    /* the client's, cut short and made printable, as the metrics' names are */
    mu_unread **arrays;  /* each is a .npy file */
    size_t array_count, array_capacity;
    int64_t examples;
    double loss;               /* of an evaluation */
    mu_flower_metric *metrics; /* those that are numbers, in the order of their names */
    size_t metric_count, metric_capacity;
} mu_flower_result;

extern const mu_codec mu_flower_instruction_codec;
extern const mu_codec mu_flower_result_codec;

#endif
