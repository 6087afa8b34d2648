#include "client/llama/buffer.h"

#include <ggml-backend-impl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "client/llama/complain.h"
#include "tensor/gguf_map.h"

enum {
    ALIGNMENT = 64
};

/* ggml's registry is the process's, and so is this. */
static struct {
    pthread_mutex_t lock;
    const struct ggml_backend_buffer *buffer; /* the last to be given an expert's tensor */
    mu_llama_mark mark;
    uint32_t marked, unmarked;
} loaded = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_bool refusing;

static void note_expert(const struct ggml_backend_buffer *buffer, const void *data, size_t size) {
    MU_LOCKED(&loaded.lock);
    if (loaded.buffer != buffer)
        loaded.marked = loaded.unmarked = 0;
    loaded.buffer = buffer;
    if (size < sizeof loaded.mark || memcmp(data, MU_LLAMA_MAGIC, sizeof MU_LLAMA_MAGIC) != 0) {
        loaded.unmarked++;
        return;
    }
    memcpy(&loaded.mark, data, sizeof loaded.mark);
    loaded.mark.fingerprint[sizeof loaded.mark.fingerprint - 1] = '\0';
    loaded.mark.model[sizeof loaded.mark.model - 1] = '\0';
    loaded.marked++;
}

mu_status mu_llama_loaded_mark(mu_llama_mark *out) {
    MU_LOCKED(&loaded.lock);
    if (loaded.buffer && loaded.unmarked > 0)
        return MU_ERROR(
            MU_FAILED_PRECONDITION,
            "llama.cpp has loaded a GGUF that may differ from the cluster's: start it as "
            "'muster llama MODEL.gguf -- COMMAND', and give it no model of its own");
    if (!loaded.buffer || loaded.marked != loaded.mark.tensors)
        return MU_ERROR(
            MU_FAILED_PRECONDITION,
            "llama.cpp has kept experts for itself: start it as 'muster llama MODEL.gguf -- "
            "COMMAND', without --cpu-moe, --n-cpu-moe, --fit or an -ot that moves them");
    *out = loaded.mark;
    return MU_OK;
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    munmap(buffer->context, buffer->size);
    MU_LOCKED(&loaded.lock);
    if (loaded.buffer == buffer)
        loaded.buffer = NULL;
}

static void *get_base(ggml_backend_buffer_t buffer) {
    return buffer->context;
}

static enum ggml_status admit_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
    (void)buffer;
    if (!mu_llama_is_stand_in(tensor) || !strstr(tensor->name, ".lora"))
        return GGML_STATUS_SUCCESS;
    mu_llama_complain(MU_ERROR(
        MU_UNIMPLEMENTED,
        "%s adapts experts that are on the cluster: merge the adapter into the model first",
        tensor->name));
    return GGML_STATUS_FAILED;
}

static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    if (!mu_llama_is_stand_in(tensor))
        memcpy((char *)tensor->data + offset, data, size);
    else if (offset == 0)
        note_expert(buffer, data, size);
}

/* Weights that are not here read as NaN, so that nothing can be computed from them. */
static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    if (mu_llama_is_stand_in(tensor))
        memset(data, UINT8_MAX, size);
    else
        memcpy(data, (const char *)tensor->data + offset, size);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    if (value != 0 || madvise(buffer->context, buffer->size, MADV_DONTNEED) != 0)
        memset(buffer->context, value, buffer->size);
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    (void)type;
    return MU_LLAMA_DEVICE;
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) {
    static const struct ggml_backend_buffer_i methods = {.free_buffer = free_buffer,
                                                         .get_base = get_base,
                                                         .init_tensor = admit_tensor,
                                                         .set_tensor = set_tensor,
                                                         .get_tensor = get_tensor,
                                                         .clear = clear};
    if (refusing)
        return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : ggml_backend_buffer_init(type, methods, memory, size);
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return ALIGNMENT;
}

static struct ggml_backend_buffer_type buffer_type = {
    .iface = {.get_name = get_name, .alloc_buffer = allocate, .get_alignment = get_alignment}};

ggml_backend_buffer_type_t mu_llama_buffer_type(ggml_backend_dev_t device) {
    buffer_type.device = device;
    return &buffer_type;
}

bool mu_llama_is_stand_in(const struct ggml_tensor *tensor) {
    return tensor->buffer && tensor->buffer->buft == &buffer_type && tensor->op == GGML_OP_NONE &&
           mu_gguf_is_expert(tensor->name, MU_MAX_LAYERS);
}

void mu_llama_refuse_buffers(bool refuses) {
    refusing = refuses;
}
