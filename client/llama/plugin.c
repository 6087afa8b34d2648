/* libggml-muster.so: a ggml backend that sends each layer's experts to a cluster.
 *
 * It is a device of the kind that works beside the CPU, so it leaves llama.cpp's choice of GPUs
 * alone. */
#include <ggml-backend-impl.h>
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "client/llama/buffer.h"
#include "client/llama/complain.h"
#include "client/llama/remote.h"

/* One for each of llama.cpp's contexts. */
typedef struct backend {
    struct ggml_backend base;
    mu_llama_mark mark;
    mu_remote *remote; /* NULL until the cluster has been reached */
    bool has_computed, has_complained;
} backend;

/* A graph has the same fault in every layer. */
static void complain_once(backend *self, mu_status status) {
    if (!self->has_complained)
        mu_llama_complain(status);
    self->has_complained = true;
}

static mu_status understand(const backend *self, struct ggml_cgraph *graph, mu_llama_layer *out) {
    mu_status status = mu_llama_recognize(graph, out);
    if (!mu_failed(status))
        status = mu_llama_check_layer(out, mu_remote_manifest(self->remote));
    return mu_within(status, "the cluster cannot compute this model's experts as llama.cpp has "
                             "them; run it without Muster");
}

/* llama.cpp shows its graphs as it reserves their memory, before it serves anything. */
static void preview(ggml_backend_t base, struct ggml_cgraph *graph,
                    struct ggml_backend_graph_optimize_params *params) {
    (void)params;
    backend *self = base->context;
    if (self->has_computed || !self->remote)
        return;
    mu_status status = understand(self, graph, &(mu_llama_layer){0});
    if (mu_failed(status)) {
        complain_once(self, status);
        mu_llama_refuse_buffers(true);
    }
}

static mu_status send_layer(backend *self, struct ggml_cgraph *graph) {
    mu_llama_layer layer;
    if (!self->remote)
        MU_TRY(mu_remote_open(&self->mark, &self->remote));
    MU_TRY(understand(self, graph, &layer));
    return layer.output->flags & GGML_TENSOR_FLAG_COMPUTE ? mu_remote_compute(self->remote, &layer)
                                                          : MU_OK;
}

static enum ggml_status compute(ggml_backend_t base, struct ggml_cgraph *graph) {
    backend *self = base->context;
    self->has_computed = true;
    mu_status status = send_layer(self, graph);
    if (!mu_failed(status))
        return GGML_STATUS_SUCCESS;
    mu_llama_complain(status);
    return GGML_STATUS_FAILED;
}

static const char *backend_name(ggml_backend_t base) {
    (void)base;
    return MU_LLAMA_DEVICE;
}

static void free_backend(ggml_backend_t base) {
    MU_SCOPED(mu_free_drop) backend *self = base->context;
    mu_remote_drop(&self->remote);
    mu_llama_refuse_buffers(false);
}

/* Only the first must reach the cluster: a server that wakes from sleep makes another, and aborts
 * if it cannot. */
static mu_status reach_cluster(backend *self) {
    static atomic_bool reached;
    if (!reached)
        MU_TRY(mu_remote_open(&self->mark, &self->remote));
    reached = true;
    return MU_OK;
}

static mu_status create_backend(ggml_backend_dev_t device, backend **out) {
    static ggml_guid guid = "muster experts.";
    MU_SCOPED(mu_free_drop) backend *self = NULL;
    MU_TRY(MU_NEW(self));
    MU_TRY(mu_llama_loaded_mark(&self->mark));
    self->base = (struct ggml_backend){.guid = &guid,
                                       .iface = {.get_name = backend_name,
                                                 .free = free_backend,
                                                 .graph_compute = compute,
                                                 .graph_optimize = preview},
                                       .device = device,
                                       .context = self};
    MU_TRY(reach_cluster(self));
    *out = MU_TAKE(self);
    return MU_OK;
}

static ggml_backend_t start_backend(ggml_backend_dev_t device, const char *params) {
    (void)params;
    backend *self = NULL;
    mu_status status = create_backend(device, &self);
    if (!mu_failed(status))
        return &self->base;
    mu_llama_complain(status);
    return NULL;
}

static const char *device_name(ggml_backend_dev_t device) {
    (void)device;
    return MU_LLAMA_DEVICE;
}

static const char *device_description(ggml_backend_dev_t device) {
    (void)device;
    return "Experts on a Muster cluster";
}

static void device_memory(ggml_backend_dev_t device, size_t *free_bytes, size_t *total_bytes) {
    (void)device;
    *free_bytes = *total_bytes = 0;
}

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t device) {
    (void)device;
    return GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

static void device_properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *out) {
    *out = (struct ggml_backend_dev_props){.name = device_name(device),
                                           .description = device_description(device),
                                           .type = device_type(device)};
}

static bool supports_node(ggml_backend_dev_t device, const struct ggml_tensor *node) {
    (void)device;
    return mu_llama_claims(node);
}

static bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type->device == device;
}

static const char *registry_name(ggml_backend_reg_t registry) {
    (void)registry;
    return MU_LLAMA_DEVICE;
}

static size_t count_devices(ggml_backend_reg_t registry) {
    (void)registry;
    return 1;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t registry, size_t index) {
    (void)index;
    static struct ggml_backend_device device = {.iface = {.get_name = device_name,
                                                          .get_description = device_description,
                                                          .get_memory = device_memory,
                                                          .get_type = device_type,
                                                          .get_props = device_properties,
                                                          .init_backend = start_backend,
                                                          .get_buffer_type = mu_llama_buffer_type,
                                                          .supports_op = supports_node,
                                                          .supports_buft = supports_buffer_type}};
    device.reg = registry;
    return &device;
}

/* Git abbreviates a commit to any length, and ggml adds a suffix if the tree has changes. */
static bool is_own_commit(const char *commit) {
    static const char digits[] = "0123456789abcdef";
    size_t length = MU_MIN(strspn(commit, digits), strspn(MU_GGML_COMMIT, digits));
    return length > 0 ? strncmp(commit, MU_GGML_COMMIT, length) == 0
                      : mu_text_equal(commit, MU_GGML_COMMIT);
}

/* ggml's structs change with no change of GGML_BACKEND_API_VERSION. */
static mu_status check_version(void) {
    if (mu_text_equal(ggml_version(), MU_GGML_VERSION) && is_own_commit(ggml_commit()))
        return MU_OK;
    return MU_ERROR(MU_FAILED_PRECONDITION,
                    "this llama.cpp has ggml %s (%s), and the plugin was built for " MU_GGML_VERSION
                    " (" MU_GGML_COMMIT "): build both from one source, with scripts/build-llama",
                    ggml_version(), ggml_commit());
}

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {.api_version = GGML_BACKEND_API_VERSION,
                                               .iface = {.get_name = registry_name,
                                                         .get_device_count = count_devices,
                                                         .get_device = get_device}};
    mu_status status = check_version();
    if (!mu_failed(status))
        return &registry;
    mu_llama_complain(status);
    return NULL;
}
