/* Between inputs and files in the fuzzer's folder. */
#ifndef MU_FUZZ_FILES_H
#define MU_FUZZ_FILES_H

#include "support/fuzz.h"

void write_file(const char *path, mu_reader contents);
void add_file(mu_buffer *out, const char *path);

/* Leaves an empty folder at `path`, whatever was there. */
void renew_folder(const char *path);

/* In an input a safetensors file is two pieces, its header and its data, and lacks the header's
 * length. The first adds the whole file to `out`, and the second the pieces of the one at `path`.
 */
void take_safetensors(mu_reader *input, mu_buffer *out);
void add_safetensors(mu_buffer *out, const char *path);

#endif
