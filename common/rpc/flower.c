#include "rpc/flower.h"

#include <pb_decode.h>
#include <pb_encode.h>
#include <string.h>

#include "base/text.h"
#include "compat/flower/transport.pb.h"
#include "rpc/payload.h"
#include "tensor/layout.h"

/* Those after it are passed over. */
#define MAX_METRICS 4096

static bool send_text(pb_ostream_t *stream, const pb_field_t *field, void *const *argument) {
    const char *text = *argument;
    return pb_encode_tag_for_field(stream, field) &&
           pb_encode_string(stream, (const pb_byte_t *)text, strlen(text));
}

static pb_callback_t text_sender(const char *text) {
    return (pb_callback_t){.funcs.encode = send_text, .arg = (void *)text};
}

static bool write_values(pb_ostream_t *stream, const mu_flower_array *array) {
    size_t offset = array->offset;
    mu_blob *const *blob = array->blobs;
    for (uint64_t left = array->bytes; left > 0; blob++, offset = 0) {
        size_t size = MU_MIN(left, (*blob)->size - offset);
        if (!mu_payload_write(stream, *blob, offset, size))
            return false;
        left -= size;
    }
    return true;
}

static bool send_arrays(pb_ostream_t *stream, const pb_field_t *field, void *const *argument) {
    const mu_flower_instruction *instruction = *argument;
    for (size_t i = 0; i < instruction->array_count; i++) {
        const mu_flower_array *array = &instruction->arrays[i];
        mu_npy_header header = mu_npy_write_header(array->dtype, array->shape, array->rank);
        if (!pb_encode_tag_for_field(stream, field) ||
            !pb_encode_varint(stream, header.size + array->bytes) ||
            !pb_write(stream, (const pb_byte_t *)header.bytes, header.size) ||
            !write_values(stream, array))
            return false;
    }
    return true;
}

static flwr_proto_FlowerScalar scalar_of(const mu_pb_config_entry *entry) {
    switch (entry->value_case) {
    case MU_PB_CONFIG_ENTRY_HAS_INTEGER:
        return (flwr_proto_FlowerScalar){.has_integer = true, .integer = entry->integer};
    case MU_PB_CONFIG_ENTRY_HAS_REAL:
        return (flwr_proto_FlowerScalar){.has_real = true, .real = entry->real};
    case MU_PB_CONFIG_ENTRY_HAS_FLAG:
        return (flwr_proto_FlowerScalar){.has_flag = true, .flag = entry->flag};
    default:
        return (flwr_proto_FlowerScalar){.text = text_sender(entry->text ? entry->text : "")};
    }
}

static bool send_config(pb_ostream_t *stream, const pb_field_t *field, void *const *argument) {
    const mu_flower_instruction *instruction = *argument;
    for (size_t i = 0; i < instruction->config_count; i++) {
        const mu_pb_config_entry *entry = instruction->config[i];
        flwr_proto_FlowerEntry wire = {text_sender(entry->key), true, scalar_of(entry)};
        if (!pb_encode_tag_for_field(stream, field) ||
            !pb_encode_submessage(stream, flwr_proto_FlowerEntry_fields, &wire))
            return false;
    }
    return true;
}

static mu_status encode_instruction(const void *message, struct grpc_byte_buffer **out) {
    mu_flower_verb verb = ((const mu_flower_instruction *)message)->verb;
    flwr_proto_FlowerInstruction_Work work = {
        .has_parameters = true,
        .parameters = {.tensors = {.funcs.encode = send_arrays, .arg = (void *)message},
                       .tensor_type = text_sender("numpy.ndarray")},
        .config = {.funcs.encode = send_config, .arg = (void *)message},
    };
    flwr_proto_FlowerInstruction wire = {
        .has_reconnect_ins = verb == MU_FLOWER_DISCONNECT,
        .has_get_parameters_ins = verb == MU_FLOWER_GET_PARAMETERS,
        .has_fit_ins = verb == MU_FLOWER_FIT,
        .fit_ins = work,
        .has_evaluate_ins = verb == MU_FLOWER_EVALUATE,
        .evaluate_ins = work,
    };
    return mu_payload_encode(flwr_proto_FlowerInstruction_fields, &wire, out);
}

static void release_result(void *message) {
    mu_flower_result *result = message;
    for (size_t i = 0; i < result->array_count; i++)
        mu_unread_release(result->arrays[i]);
    free(result->arrays);
    free(result->metrics);
    free(result);
}

MU_DEFINE_DROP(mu_flower_result, release_result);

typedef struct text_field {
    char *text;
    size_t size;
} text_field;

static bool receive_text(pb_istream_t *stream, const pb_field_t *field, void **argument) {
    (void)field;
    const text_field *out = *argument;
    size_t length = MU_MIN(stream->bytes_left, out->size - 1);
    if (!pb_read(stream, (pb_byte_t *)out->text, length))
        return false;
    out->text[length] = '\0';
    mu_text_clean(out->text);
    return mu_payload_skip(stream);
}

static bool receive_array(pb_istream_t *stream, const pb_field_t *field, void **argument) {
    (void)field;
    mu_flower_result *result = *argument;
    if (result->array_count == MU_MAX_TENSORS)
        PB_RETURN_ERROR(stream, "it has more arrays than a model may");
    if (mu_failed(mu_reserve(&result->arrays, &result->array_capacity, result->array_count + 1,
                             sizeof(mu_unread *))))
        PB_RETURN_ERROR(stream, "out of memory");
    mu_unread **array = &result->arrays[result->array_count++];
    *array = NULL;
    return mu_payload_keep(stream, array);
}

static bool number_of(const flwr_proto_FlowerScalar *scalar, double *out) {
    if (scalar->has_real)
        *out = scalar->real;
    else if (scalar->has_natural)
        *out = (double)scalar->natural;
    else if (scalar->has_integer)
        *out = (double)scalar->integer;
    else if (scalar->has_flag)
        *out = scalar->flag;
    else
        return false;
    return true;
}

static bool receive_metric(pb_istream_t *stream, const pb_field_t *field, void **argument) {
    (void)field;
    mu_flower_result *result = *argument;
    mu_flower_metric metric = {0};
    flwr_proto_FlowerEntry wire = {
        .key = {.funcs.decode = receive_text,
                .arg = &(text_field){metric.name, sizeof metric.name}},
        .value = {.text = mu_payload_skipper(), .data = mu_payload_skipper()},
    };
    if (!pb_decode_ex(stream, flwr_proto_FlowerEntry_fields, &wire, PB_DECODE_NOINIT))
        return false;
    if (!number_of(&wire.value, &metric.value) || result->metric_count == MAX_METRICS)
        return true;
    if (mu_failed(MU_RESERVE(result->metrics, result->metric_capacity, result->metric_count + 1)))
        PB_RETURN_ERROR(stream, "out of memory");
    result->metrics[result->metric_count++] = metric;
    return true;
}

static int compare_metrics(const void *a, const void *b) {
    return strcmp(((const mu_flower_metric *)a)->name, ((const mu_flower_metric *)b)->name);
}

static void result_from_wire(const flwr_proto_FlowerResult *wire, mu_flower_result *result) {
    if (wire->has_fit_res) {
        result->verb = MU_FLOWER_FIT;
        result->code = wire->fit_res.status.code;
        result->examples = wire->fit_res.num_examples;
    } else if (wire->has_evaluate_res) {
        result->verb = MU_FLOWER_EVALUATE;
        result->code = wire->evaluate_res.status.code;
        result->examples = wire->evaluate_res.num_examples;
        result->loss = wire->evaluate_res.loss;
    } else if (wire->has_get_parameters_res) {
        result->verb = MU_FLOWER_GET_PARAMETERS;
        result->code = wire->get_parameters_res.status.code;
    } else if (wire->has_disconnect_res) {
        result->verb = MU_FLOWER_DISCONNECT;
    }
    /* A map's order differs from one client to the next. */
    if (result->metric_count > 1)
        qsort(result->metrics, result->metric_count, sizeof *result->metrics, compare_metrics);
}

static mu_status decode_result(const mu_codec *codec, struct grpc_byte_buffer *bytes, void **out) {
    MU_SCOPED(mu_flower_result_drop) mu_flower_result *result = NULL;
    MU_TRY(MU_NEW(result));
    text_field remark = {result->remark, sizeof result->remark};
    flwr_proto_FlowerResult_Weights weights = {
        .status.message = {.funcs.decode = receive_text, .arg = &remark},
        .parameters.tensors = {.funcs.decode = receive_array, .arg = result},
        .metrics = {.funcs.decode = receive_metric, .arg = result},
    };
    flwr_proto_FlowerResult wire = {
        .get_parameters_res = weights,
        .fit_res = weights,
        .evaluate_res = {.status = weights.status, .metrics = weights.metrics},
    };
    MU_TRY(mu_payload_decode(codec->descriptor, bytes, &wire));
    result_from_wire(&wire, result);
    *out = MU_TAKE(result);
    return MU_OK;
}

const mu_codec mu_flower_instruction_codec = {.encode = encode_instruction};
const mu_codec mu_flower_result_codec = {
    .decode = decode_result,
    .release = release_result,
    .descriptor = flwr_proto_FlowerResult_fields,
    .max_request_bytes = MU_MAX_FLOWER_BYTES,
};
