/* The codec of every request and every reply. An input is a message whose fields are those, of
 * which only the first is tried, so that inputs stay small. */
#include "client/exec_rules.h"
#include "client/manifest_message.h"
#include "kernels/compute.h"
#include "rpc/json.h"
#include "services.h"
#include "support/coding.h"
#include "support/input.h"
#include "support/mutator.h"
#include "tensor/json.h"

enum {
    SLICE_BYTES = 1
};

/* What a client does with a model that it is told of. */
static void check_manifest(const mu_pb_manifest *message) {
    mu_manifest manifest;
    if (mu_failed(mu_manifest_from_message(message, &manifest)))
        return;
    uint64_t bytes[MU_MAX_LAYERS];
    mu_list_expert_bytes(&manifest, bytes);
    MU_SCOPED(mu_pb_drop) mu_pb_manifest *again = NULL;
    MUST(mu_manifest_to_message(&manifest, &again));
    MUST(mu_manifest_from_message(again, &manifest));
}

static void check_control(const ProtobufCMessage *message) {
    /* Jansson refuses any string that is not UTF-8. */
    MU_SCOPED(json_t_drop) json_t *json = mu_json_of(message);
    CHECK(json);
    if (message->descriptor == &mu_pb_model_descriptor)
        check_manifest(((const mu_pb_model *)message)->manifest);
}

static void check_exec(const mu_exec_request *request) {
    static const mu_manifest manifest = {
        .shape = {.hidden = 1, .inner = 1}, .layers = 2, .experts = 2, .sparse = {false, true}};
    mu_exec_sizes sizes;
    mu_status status = mu_exec_check(request, "a", &manifest, &sizes);
    check_outcome(status);
    if (mu_failed(status))
        return;
    const uint32_t *rows = mu_blob_data(request->pair_rows);
    for (size_t i = 0; i < sizes.pairs; i++)
        CHECK((rows[i] + UINT64_C(1)) * sizes.row_bytes <= mu_blob_size(request->rows.data));
}

/* Adds its encoding to `out`, if the codec has one. */
static mu_status transcode(const mu_codec *codec, mu_reader bytes, size_t slice_bytes,
                           mu_buffer *out) {
    void *message = NULL;
    MU_TRY(decode_sliced(codec, bytes, slice_bytes, &message));
    if (codec->decode == mu_control_decode)
        check_control(message);
    else if (codec == &mu_exec_request_codec)
        check_exec(message);
    if (codec->encode)
        add_encoded(out, codec, message);
    codec->release(message);
    return MU_OK;
}

/* How a message is sliced makes no difference, and nor does encoding it once more. */
static mu_status check_codec(const mu_codec *codec, mu_reader bytes, size_t slice_bytes) {
    MU_SCOPED(mu_buffer_clear) mu_buffer whole = {0};
    MU_SCOPED(mu_buffer_clear) mu_buffer sliced = {0};
    MU_SCOPED(mu_buffer_clear) mu_buffer again = {0};
    mu_status status = transcode(codec, bytes, MU_MIB, &whole);
    CHECK(transcode(codec, bytes, slice_bytes, &sliced).code == status.code);
    MU_TRY(status);
    CHECK(are_same(contents_of(&whole), contents_of(&sliced)));
    MUST(transcode(codec, contents_of(&whole), MU_MIB, &again));
    CHECK(are_same(contents_of(&whole), contents_of(&again)));
    return MU_OK;
}

static const mu_codec *codec_numbered(uint32_t number) {
    const method_type *type = method_numbered(number);
    if (!type)
        return NULL;
    return number == type->request.number ? type->method->request : type->method->reply;
}

mu_status fuzz_one(mu_reader input) {
    size_t slice_bytes = 1 + find_field(input, SLICE_BYTES).value % 64;
    for (wire_field field; take_field(&input, &field);) {
        const mu_codec *codec = codec_numbered(field.number);
        if (codec && codec->decode)
            return check_codec(codec, field.bytes, slice_bytes);
    }
    return MU_OK;
}

static void sow_example(const field_type *type) {
    mu_buffer seed = {0};
    declare_field(&input_type, *type);
    add_number_field(&seed, SLICE_BYTES, input_type.count);
    add_example(&seed, type);
    sow(&seed);
}

static void sow_message(const field_type *type, const void *message) {
    mu_buffer seed = {0};
    add_encoded(&seed, codec_numbered(type->number), message);
    wrap_in_field(&seed, type->number);
    sow(&seed);
}

void fuzz_begin(void) {
    declare_field(&input_type, (field_type){.name = "slice_bytes", .number = SLICE_BYTES});
    size_t count = 0;
    const method_type *methods = list_methods(&count);
    for (size_t i = 0; i < count; i++) {
        sow_example(&methods[i].request);
        sow_example(&methods[i].reply);
    }

    /* These two go further if their fields agree. */
    MU_SCOPED(mu_blob_drop) mu_blob *zero = NULL;
    MUST(mu_blob_copy(&(uint32_t){0}, sizeof(uint32_t), &zero));
    sow_message(&type_of_method(&mu_rpc_worker_exec)->request,
                &(mu_exec_request){.layer = 1,
                                   .rows = {MU_F32, 2, {1, 1}, zero},
                                   .pair_rows = zero,
                                   .pair_experts = zero,
                                   .weights = zero});
    mu_pb_manifest manifest =
        MU_PB(manifest, .hidden_size = 32, .inner_size = 32, .layers = 2, .experts_per_layer = 2,
              .n_sparse_layers = 1, .sparse_layers = (uint32_t[]){1}, .n_formats = 2,
              .formats = (char *[]){"bf16", "q8_0"}, .n_format_indices = 3,
              .format_indices = (uint32_t[]){0, 1, 0}, .activation = MU_PB_ACTIVATION_SILU);
    sow_message(&type_of_method(&mu_rpc_coordinator_get_model)->reply,
                &MU_PB(model, .manifest = &manifest));
}
