/* What trainers send, as far as a step: .npy arrays from Flower's clients, or a compressed push. */
#include <math.h>
#include <string.h>

#include "client/training/layout_message.h"
#include "coordinator/compat/flower_arrays.h"
#include "coordinator/training/settings.h"
#include "services.h"
#include "support/coding.h"
#include "support/input.h"
#include "support/training.h"
#include "support/wire.h"
#include "tensor/npy.h"

#define MOST_BYTES (16 * MU_KIB)

/* More values than share one scale. */
enum {
    LONG_TENSOR = 300
};

/* The numbers in Flower's transport.proto. */
enum {
    FIT = 4,
    RESULT_PARAMETERS = 2,
    INSTRUCTION_PARAMETERS = 1,
    TENSORS = 1
};

static void check_straightening(const mu_npy *array, const uint8_t *values) {
    size_t width = mu_dtype_lookup(array->dtype)->bytes;
    MU_SCOPED(mu_free_drop) uint8_t *straight = NULL;
    MUST(MU_NEW_ARRAY(straight, array->bytes));
    mu_npy_straighten(array, values, straight);
    for (size_t i = 0; i < array->bytes / width; i++) {
        size_t by_columns = 0;
        for (size_t axis = array->rank, rest = i; axis-- > 0; rest /= array->shape[axis])
            by_columns = by_columns * array->shape[axis] + rest % array->shape[axis];
        const uint8_t *value = values + (array->by_columns ? by_columns : i) * width;
        CHECK(straight[i * width] == value[array->big_endian ? width - 1 : 0]);
    }
}

static void check_rewriting(const mu_npy *array) {
    mu_npy_header header = mu_npy_write_header(array->dtype, array->shape, array->rank);
    mu_npy again;
    MUST(mu_npy_parse(header.bytes, header.size, &again));
    CHECK(again.dtype == array->dtype && again.rank == array->rank && again.bytes == array->bytes);
    CHECK(memcmp(again.shape, array->shape, sizeof again.shape) == 0);
}

/* A small array's values are repeated or cut to fit its shape. */
static void take_array(mu_reader *input, mu_buffer *parameters) {
    MU_SCOPED(mu_blob_drop) mu_blob *given = take_blob(input);
    const char *bytes = (const char *)given->data;
    mu_npy array;
    mu_status parsed = mu_npy_parse(bytes, given->size, &array);
    check_outcome(parsed);
    if (!mu_failed(parsed))
        check_rewriting(&array);
    if (mu_failed(parsed) || array.bytes > MOST_BYTES) {
        add_bytes_field(parameters, TENSORS, mu_reader_of(bytes, given->size));
        return;
    }
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    size_t header_bytes = 0;
    MUST(mu_npy_header_size(bytes, &header_bytes));
    add_bytes(&file, bytes, header_bytes);
    add_repeated(&file, mu_reader_of(bytes + header_bytes, given->size - header_bytes),
                 array.bytes);
    check_straightening(&array, mu_buffer_data(&file) + header_bytes);
    add_bytes_field(parameters, TENSORS, contents_of(&file));
}

static void release_result(mu_flower_result *result) {
    mu_flower_result_codec.release(result);
}

MU_DEFINE_DROP(mu_flower_result, release_result);

static mu_flower_result *result_of(mu_reader parameters) {
    MU_SCOPED(mu_buffer_clear) mu_buffer message = {0};
    void *result = NULL;
    add_bytes_field(&message, RESULT_PARAMETERS, parameters);
    wrap_in_field(&message, FIT);
    MUST(decode_sliced(&mu_flower_result_codec, contents_of(&message), 100, &result));
    return result;
}

/* A client that has no arrays of its own returns those that it was sent. */
static mu_status fit(mu_saved_run *run, const mu_run_settings *settings, mu_reader own) {
    MU_SCOPED(mu_flower_offer_clear) mu_flower_offer offer = {0};
    MU_SCOPED(mu_buffer_clear) mu_buffer sent = {0};
    MUST(mu_flower_offer_make(&run->layout, &run->state.weights, &offer));
    if (mu_flower_offer_needs_converting(&offer))
        MUST(mu_flower_offer_convert(&offer));
    add_encoded(&sent, &mu_flower_instruction_codec,
                &(mu_flower_instruction){MU_FLOWER_FIT, offer.arrays, run->layout.count, NULL, 0});
    mu_reader echo =
        find_field(find_field(contents_of(&sent), FIT).bytes, INSTRUCTION_PARAMETERS).bytes;

    MU_SCOPED(mu_flower_result_drop) mu_flower_result *result = result_of(own.left ? own : echo);
    MU_SCOPED(mu_push_drop) mu_push *push = open_push(&run->layout, MU_COMPRESS_NONE);
    mu_status read = mu_flower_read_delta(result, &offer, push);
    if (own.left == 0)
        MUST(read);
    MU_TRY(read);
    take_step(&run->layout, settings, push, &run->state);
    return MU_OK;
}

/* The optimiser, the number of arrays in the model, those, and then the ones that a fit returns. */
static mu_status take_arrays(mu_reader input) {
    mu_run_settings settings = settings_for(take_choice(&input, 2) ? MU_FEDADAM : MU_FEDAVG);
    MU_SCOPED(mu_buffer_clear) mu_buffer first = {0};
    MU_SCOPED(mu_buffer_clear) mu_buffer fitted = {0};
    for (size_t count = take_choice(&input, 4); count > 0; count--)
        take_array(&input, &first);
    while (input.left > 0)
        take_array(&input, &fitted);

    MU_SCOPED(mu_flower_result_drop) mu_flower_result *result = result_of(contents_of(&first));
    MU_SCOPED(mu_saved_run_clear) mu_saved_run run = {0};
    MU_TRY(mu_flower_read_weights(result, &settings, &run.layout, &run.state.weights));
    MUST(fit(&run, &settings, (mu_reader){0}));
    return fitted.size > 0 ? fit(&run, &settings, contents_of(&fitted)) : MU_OK;
}

static void add_array(mu_buffer *seed, mu_dtype dtype) {
    mu_npy_header header = mu_npy_write_header(dtype, (uint64_t[]){2, 3}, 2);
    add_bytes(seed, header.bytes, header.size);
    add_text(seed, "0123" CUT);
}

static void sow_arrays(mu_dtype dtype) {
    static const char crooked[] = "{\"shape\":(2,3),\"fortran_order\":True,\"descr\":\">f2\"}   ";
    mu_buffer seed = {0};
    add_format(&seed, "0%d2", dtype % 2);
    add_array(&seed, dtype);
    add_array(&seed, MU_F32);
    add_array(&seed, dtype);
    add_bytes(&seed, "\x93NUMPY\2", 8);
    add_bytes(&seed, &(uint32_t){sizeof crooked - 1}, sizeof(uint32_t));
    add_format(&seed, "%s0123", crooked);
    sow(&seed);
}

static float *decode(const mu_gradient *gradient) {
    float *values = NULL;
    size_t half = gradient->count / 2;
    MUST(MU_NEW_ARRAY(values, gradient->count));
    mu_gradient_decode(gradient, 0, half, values);
    mu_gradient_decode(gradient, half, gradient->count - half, values + half);
    return values;
}

/* Of a part that was accepted. Encoding it again loses nothing, or with int8 one level. */
static void check_gradient(mu_compression compression, const mu_blob *part, size_t count) {
    mu_gradient gradient;
    MUST(mu_gradient_open(compression, part->data, part->size, count, &gradient));
    MU_SCOPED(mu_free_drop) float *values = decode(&gradient);
    float largest = 0;
    for (size_t i = 0; i < count; i++) {
        CHECK(fabsf(values[i]) < 0x1p60F);
        largest = fmaxf(largest, fabsf(values[i]));
    }

    MU_SCOPED(mu_blob_drop) mu_blob *encoded = NULL;
    MUST(mu_blob_create(mu_gradient_bytes(compression, count), &encoded));
    size_t size = mu_gradient_encode(compression, values, count, &(mu_cut){0}, encoded->data);
    MUST(mu_gradient_open(compression, encoded->data, size, count, &gradient));
    MU_SCOPED(mu_free_drop) float *again = decode(&gradient);
    float tolerance = compression == MU_COMPRESS_INT8 ? fmaxf(largest / 127, 0x1p-126F) : 0;
    for (size_t i = 0; i < count; i++)
        CHECK(fabsf(again[i] - values[i]) <= tolerance);
}

static mu_status take_message(mu_reader *input, const ProtobufCMessageDescriptor *descriptor,
                              void *variable) {
    mu_reader bytes = take_piece(input);
    return mu_control_unpack(descriptor, bytes.at, bytes.left, variable);
}

/* However a run is set up, a push that it accepts leaves its weights finite. */
static void step_from_zero(const mu_layout *layout, const mu_run_settings *settings,
                           const mu_push *push) {
    MU_SCOPED(mu_training_state_clear) mu_training_state state = {0};
    MU_SCOPED(mu_free_drop) void **zeros = NULL;
    MUST(MU_NEW_ARRAY(zeros, layout->count));
    MUST(mu_parts_pack(layout, zeros, &state.weights));
    for (int steps = 0; steps < 2; steps++)
        take_step(layout, settings, push, &state);
    for (size_t part = 0; part < state.weights.count; part++)
        MUST(mu_weights_check_part(layout, part, state.weights.blobs[part]));
}

/* A RunSettings, a JoinRunRequest with the tensors, and the parts. */
static mu_status take_push(mu_reader input) {
    MU_SCOPED(mu_pb_drop) mu_pb_run_settings *wanted = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_join_run_request *join = NULL;
    MU_TRY(take_message(&input, &mu_pb_run_settings_descriptor, &wanted));
    MU_TRY(take_message(&input, &mu_pb_join_run_request_descriptor, &join));
    mu_run_settings given = mu_settings_from_message(wanted);
    mu_run_settings settings;
    MU_SCOPED(mu_layout_clear) mu_layout layout = {0};
    MU_TRY(mu_settings_resolve(&given, &settings));
    MU_TRY(mu_layout_from_messages(join->tensors, join->n_tensors, &layout));
    if (mu_layout_bytes(&layout) > MOST_BYTES)
        return MU_ERROR(MU_OUT_OF_RANGE, "the model is too large to fuzz");

    MU_SCOPED(mu_push_drop) mu_push *push = open_push(&layout, settings.compression);
    for (size_t index = 0; !mu_push_is_whole(push); index++) {
        MU_SCOPED(mu_blob_drop) mu_blob *part = take_blob(&input);
        MU_TRY(mu_push_add(push, part));
        if (index < mu_layout_parameter_parts(&layout))
            check_gradient(settings.compression, part, layout.parameters);
    }
    step_from_zero(&layout, &settings, push);
    return MU_OK;
}

static void add_message(mu_buffer *seed, const ProtobufCMessage *message) {
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    MUST(mu_control_pack(message, &packed));
    add_piece(seed, packed->data, packed->size);
}

static void sow_push(mu_optimizer optimizer, mu_compression compression, uint64_t count) {
    static const mu_dtype buffers[] = {
        [MU_ADAMW] = MU_F16, [MU_SGD] = MU_F64, [MU_FEDAVG] = MU_I64, [MU_FEDADAM] = MU_U8};
    mu_run_settings settings = settings_for(optimizer);
    settings.compression = compression;
    settings.clip_norm = compression % 2;
    settings.weight_decay = 0.01;
    settings.total_steps = 3;
    mu_pb_run_settings wanted = mu_settings_to_message(&settings);
    mu_pb_tensor_spec *tensors[] = {
        &MU_PB(tensor_spec, .name = "w", .dtype = MU_PB_DATA_TYPE_F32, .n_shape = 1,
               .shape = &count),
        &MU_PB(tensor_spec, .name = "b", .dtype = (mu_pb_data_type)buffers[optimizer],
               .buffer = true),
    };
    mu_buffer seed = {0};
    add_text(&seed, "1");
    add_message(&seed, &wanted.base);
    add_message(&seed, &MU_PB(join_run_request, .n_tensors = 2, .tensors = tensors).base);

    float values[LONG_TENSOR] = {1, -0.5F, 0, 1e9F};
    float encoded[MU_COUNT(values)];
    add_piece(&seed, encoded,
              mu_gradient_encode(compression, values, count, &(mu_cut){0}, encoded));
    add_text(&seed, "01234567");
    sow(&seed);
}

mu_status fuzz_one(mu_reader input) {
    return take_choice(&input, 2) == 0 ? take_arrays(input) : take_push(input);
}

void fuzz_begin(void) {
    for (mu_dtype dtype = MU_F32; dtype <= MU_BOOL; dtype++)
        if (mu_npy_has_dtype(dtype))
            sow_arrays(dtype);
    for (mu_compression compression = 0; mu_compression_name(compression); compression++)
        for (mu_optimizer optimizer = MU_ADAMW; optimizer <= MU_FEDADAM; optimizer++)
            sow_push(optimizer, compression, optimizer == MU_SGD ? LONG_TENSOR : 5);
}
