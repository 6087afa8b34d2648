/* A GGUF model of one layer and two square experts. */
#ifndef MU_FUZZ_TINY_GGUF_H
#define MU_FUZZ_TINY_GGUF_H

#include "support/fuzz.h"
#include "tensor/format.h"

enum {
    TINY_EXPERTS = 2
};

typedef struct tiny_gguf {
    const char *architecture;
    mu_format format;
    bool fused, biased;
    uint16_t part, parts; /* from 0, and 0 for one file; the last has the down projection */
} tiny_gguf;

/* Its hidden size. */
static inline uint32_t tiny_width(mu_format format) {
    return MU_MAX(mu_formats[format].block_values, (uint32_t)MU_RUN);
}

/* Adds the file's header to `out`. Returns the size of the data that must follow it. */
size_t add_gguf_header(mu_buffer *out, tiny_gguf model);

#endif
