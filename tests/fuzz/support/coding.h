/* Between a codec's messages and plain bytes. */
#ifndef MU_FUZZ_CODING_H
#define MU_FUZZ_CODING_H

#include "rpc/method.h"
#include "support/fuzz.h"

/* Its messages are mu_buffers, whatever they hold. */
extern const mu_codec verbatim_codec;

void add_encoded(mu_buffer *out, const mu_codec *codec, const void *message);

/* As if `bytes` had arrived in slices of `slice_bytes`. The codec releases `*out`. */
MU_MUST_USE mu_status decode_sliced(const mu_codec *codec, mu_reader bytes, size_t slice_bytes,
                                    void **out);

#endif
