/* libFuzzer's interface, for which only Clang has a header. */
#ifndef MU_FUZZ_LIBFUZZER_H
#define MU_FUZZ_LIBFUZZER_H

#include <stddef.h>
#include <stdint.h>

/* It calls these. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t capacity, unsigned seed);

/* Its own mutations, which know the values that the program has compared. Returns the new size. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#endif
