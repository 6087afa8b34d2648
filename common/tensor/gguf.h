/* The header of one GGUF file: its settings, and where its tensors lie. Messages lack the path. */
#ifndef MU_TENSOR_GGUF_H
#define MU_TENSOR_GGUF_H

#include "base/memory.h"
#include "base/reader.h"
#include "tensor/format.h"

enum {
    MU_GGUF_RANK = 4,
    MU_GGUF_ALIGNMENT = 32,               /* unless the file says otherwise */
    MU_MAX_GGUF_HEADER_BYTES = 256 << 20, /* a vocabulary takes about ten megabytes */
    MU_MAX_GGUF_ENTRIES = 1 << 18,        /* of settings, and of tensors */
};

/* Of the types of a setting, those that are named anywhere. */
enum {
    MU_GGUF_U8 = 0,
    MU_GGUF_U16 = 2,
    MU_GGUF_I32 = 5,
    MU_GGUF_TEXT = 8,
    MU_GGUF_ARRAY = 9
};

typedef struct mu_gguf_tensor {
    char name[128];
    uint32_t type, rank;
    uint64_t shape[MU_GGUF_RANK]; /* from the innermost, and then ones */
    uint64_t offset;              /* from the start of the file */
    uint64_t bytes;               /* 0 for a type that is newer than this release */
} mu_gguf_tensor;

typedef struct mu_gguf_setting {
    mu_reader key, value;
    uint32_t type;
} mu_gguf_setting;

/* Zeroed is empty. */
typedef struct mu_gguf {
    uint8_t *header;
    uint32_t alignment;
    mu_gguf_setting *settings;
    size_t setting_count, setting_capacity;
    mu_gguf_tensor *tensors; /* by offset: inside the file, and without overlap */
    size_t tensor_count, tensor_capacity;
} mu_gguf;

/* Of an open file of `size` bytes. Clear `out` after a failure too. */
MU_MUST_USE mu_status mu_gguf_read(int fd, uint64_t size, mu_gguf *out);
void mu_gguf_clear(mu_gguf *gguf);

/* The tensors of a header that has no file behind it, in their order there. */
MU_MUST_USE mu_status mu_gguf_read_table(mu_reader header, mu_gguf *out);

/* Sets its `bytes` from its shape and its type, if that is known. */
MU_MUST_USE mu_status mu_gguf_measure(mu_gguf_tensor *tensor);
bool mu_gguf_type_is_known(uint32_t type);

bool mu_gguf_has(const mu_gguf *gguf, const char *key);

/* An array of u8, which `gguf` owns. */
MU_MUST_USE mu_status mu_gguf_bytes(const mu_gguf *gguf, const char *key, mu_reader *out);

/* A whole number from `least` to `most`. `*out` holds the default for a key that is absent, and a
 * default outside that range makes the key required. */
MU_MUST_USE mu_status mu_gguf_number(const mu_gguf *gguf, const char *key, uint32_t least,
                                     uint32_t most, uint32_t *out);

/* Cut short if need be. */
MU_MUST_USE mu_status mu_gguf_text(const mu_gguf *gguf, const char *key, char *out, size_t size);

/* UNIMPLEMENTED, with the type's name, unless experts may have it. */
MU_MUST_USE mu_status mu_gguf_format(uint32_t type, mu_format *out);

#endif
