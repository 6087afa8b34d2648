/* Where the tensors of a model that is trained lie among its parts. trainer.proto has the rule. */
#ifndef MU_TENSOR_LAYOUT_H
#define MU_TENSOR_LAYOUT_H

#include <muster/tensor.h>

#include "base/blob.h"
#include "tensor/safetensors.h"

enum {
    MU_PART_BYTES = 1 << 20,
    MU_PART_VALUES = MU_PART_BYTES / sizeof(float),
    MU_MAX_TENSORS = 16384,
    MU_MAX_TENSOR_NAME = 512,
};

typedef struct mu_slot {
    char *name;
    mu_dtype dtype; /* its own; a parameter is held as f32 all the same */
    bool buffer;
    size_t rank;
    uint64_t shape[MU_MAX_RANK];
    uint64_t count;  /* of values */
    uint64_t offset; /* in bytes, among the parameters or among the buffers */
} mu_slot;

/* Zeroed is empty. */
typedef struct mu_layout {
    mu_slot *slots;
    size_t count, capacity;
    uint64_t parameters;   /* values */
    uint64_t buffer_bytes; /* with padding */
} mu_layout;

/* Copies all but the tensor's data. The tensor may come from a peer. */
MU_MUST_USE mu_status mu_layout_add(mu_layout *layout, const mu_tensor *tensor);

/* After the last is added: fails if there is no value at all, or if two tensors share a name. */
MU_MUST_USE mu_status mu_layout_check(const mu_layout *layout);

/* Both of those, for the tensors of a public function's caller, whose pointers it checks too. */
MU_MUST_USE mu_status mu_layout_of_tensors(const mu_tensor *tensors, size_t count, mu_layout *out);

/* Leaves it empty. Suits MU_SCOPED, and is needed after a failure above too. */
void mu_layout_clear(mu_layout *layout);

/* Checks that a trainer with the tensors of `own`, in any order, can train `model`. `order`, unless
 * NULL, receives for each of the model's slots the index of its twin in `own`. */
MU_MUST_USE mu_status mu_layout_match(const mu_layout *model, const mu_layout *own, size_t *order);

/* Borrows from the slot. */
mu_tensor mu_slot_tensor(const mu_slot *slot);

/* The type in which a part holds its values, and their size there. */
mu_dtype mu_slot_held_dtype(const mu_slot *slot);
uint64_t mu_slot_held_bytes(const mu_slot *slot);

/* The parts of the parameters come first. */
size_t mu_layout_parts(const mu_layout *layout);
size_t mu_layout_parameter_parts(const mu_layout *layout);

/* Uncompressed. */
size_t mu_layout_part_bytes(const mu_layout *layout, size_t part);
uint64_t mu_layout_bytes(const mu_layout *layout);

/* The values of one tensor that lie in one part. */
typedef struct mu_span {
    size_t slot;
    uint64_t first; /* among the tensor's values */
    size_t count;
    size_t offset; /* in bytes, in the part */
} mu_span;

/* Moves a span, which starts zeroed, to the next in `part`. False when there is no more. */
bool mu_layout_next_span(const mu_layout *layout, size_t part, mu_span *span);

/* Copy between one part and the tensors, where arrays[i] has slot i's values in its own type. An
 * array that is NULL packs as zeros, and is not unpacked to. */
void mu_layout_pack(const mu_layout *layout, size_t part, void *const *arrays, void *out);
void mu_layout_unpack(const mu_layout *layout, size_t part, const void *bytes, void *const *arrays);

#endif
