/* The plugin's buffer type. Its memory is only reserved, so that the stand-ins for the experts'
 * weights, and the nodes between a layer's input and its output, take none. */
#ifndef MU_CLIENT_LLAMA_BUFFER_H
#define MU_CLIENT_LLAMA_BUFFER_H

#include <ggml-backend.h>

#include "client/llama/mark.h"

/* The same each time. */
ggml_backend_buffer_type_t mu_llama_buffer_type(ggml_backend_dev_t device);

/* Whether it is an expert's weights or biases, and is in such a buffer. */
bool mu_llama_is_stand_in(const struct ggml_tensor *tensor);

/* Of the model that was loaded last. Fails unless every stand-in of it, and nothing in place of
 * one, has come to the plugin. */
MU_MUST_USE mu_status mu_llama_loaded_mark(mu_llama_mark *out);

/* Has allocations fail, or work again. That is the only way to refuse a graph before it runs. */
void mu_llama_refuse_buffers(bool refuses);

#endif
