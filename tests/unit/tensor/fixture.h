/* Tiny checkpoints, written without any of the code that reads them. */
#ifndef MU_TENSOR_FIXTURE_H
#define MU_TENSOR_FIXTURE_H

#include "support/testing.h"
#include "tensor/checkpoint.h"

enum {
    TINY_LAYERS = 4,
    TINY_EXPERTS = 3,
    TINY_HIDDEN = 6,
    TINY_INNER = 4,
};

/* The names of a layer's tensors: PREFIX.EXPERT.PART for three parts, PREFIX.PART for two. */
typedef struct tiny_layout {
    const char *prefix;
    const char *parts[3];
} tiny_layout;

extern const tiny_layout mixtral_layout, qwen_layout, fused_layout, granite_layout,
    granite_fused_layout;

/* Zeroed, it is a Mixtral of bf16 in one file. */
typedef struct tiny_model {
    const char *model_type;
    const char *settings; /* members of config.json, which override the usual ones */
    const tiny_layout *layout;
    const char *dtype;
    const char *last_layer_dtype;
    bool headless;
    unsigned shards;
    unsigned dense_layers; /* a bit for each layer whose experts are left out */
    const char *left_out;  /* the name of one more tensor to leave out */
    uint64_t tuning;       /* changes the very last matrix, and no other */
} tiny_model;

/* Each path is relative to the test's folder. Missing parents are made. */
void write_model(void **state, const char *folder, tiny_model model);
void write_bytes(void **state, const char *path, const void *bytes, size_t size);
void write_text(void **state, const char *path, const char *text);
void write_link(void **state, const char *path, const char *target);
void move_file(void **state, const char *from, const char *to);

/* Every matrix of every sparse layer reads back as write_model wrote it. */
void assert_weights(const mu_checkpoint *checkpoint, tiny_model model);

#endif
