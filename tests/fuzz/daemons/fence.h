/* What keeps daemons that obey a fuzzer from reaching anything else. None of it names a field, so
 * it holds for RPCs that are yet to be written.
 *
 * Addresses: every host that the product parses becomes 127.0.0.1, in a network of its own.
 * Programs: posix_spawn fails, and the one program that a worker starts is an empty file.
 * Paths: no text in a request can lead out of the working folder. */
#ifndef MU_FUZZ_FENCE_H
#define MU_FUZZ_FENCE_H

#include "support/fuzz.h"

/* Before any other thread starts. Aborts unless the fence stands. */
void raise_fence(void);

/* Adds `text`, with '_' for each slash that could start a path and each dot after a dot. */
void add_confined(mu_buffer *out, mu_reader text);

/* Whether it is relative and has no "..", as it is. */
bool is_confined(mu_reader text);

#endif
