#include "support/testing.h"

#include <grpc/slice_buffer.h>

#include "rpc/control.h"
#include "rpc/core.h"
#include "rpc/exec.h"

#define BYTES MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer

static mu_blob *random_blob(size_t size, uint64_t *seed) {
    mu_blob *blob = NULL;
    assert_ok(mu_blob_create(size, &blob));
    for (size_t i = 0; i < size; i++)
        blob->data[i] = (unsigned char)test_random(seed);
    return blob;
}

static mu_exec_request random_request(uint64_t *seed) {
    size_t pairs = 4 * (test_random(seed) % 300);
    return (mu_exec_request){
        .id = test_random(seed),
        .model = "a model",
        .layer = 7,
        .weighted = true,
        .timeout_ms = 9,
        .output_dtype = MU_F32,
        .rows = {MU_BF16, 2, {3, test_random(seed)}, random_blob(test_random(seed) % 3000, seed)},
        .pair_rows = random_blob(pairs, seed),
        .pair_experts = random_blob(pairs, seed),
        .weights = random_blob(pairs, seed),
    };
}

/* The encoded request in slices of random length, as from TLS, perhaps with a byte changed. */
static grpc_byte_buffer *arrival_of(const mu_exec_request *request, bool damaged, uint64_t *seed) {
    BYTES *sent = NULL;
    assert_ok(mu_exec_request_codec.encode(request, &sent));
    grpc_byte_buffer_reader reader;
    assert_true(grpc_byte_buffer_reader_init(&reader, sent));
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    size_t size = GRPC_SLICE_LENGTH(whole);
    char *bytes = (char *)GRPC_SLICE_START_PTR(whole);
    if (damaged)
        bytes[test_random(seed) % MU_MIN(size, 48)] = (char)test_random(seed);
    grpc_byte_buffer *arrived = grpc_raw_byte_buffer_create(NULL, 0);
    for (size_t at = 0, length = 0; at < size; at += length) {
        length = test_random(seed) % 40;
        length = MU_MIN(length, size - at);
        grpc_slice_buffer_add_indexed(&arrived->data.raw.slice_buffer,
                                      grpc_slice_from_copied_buffer(bytes + at, length));
    }
    grpc_slice_unref(whole);
    grpc_byte_buffer_reader_destroy(&reader);
    return arrived;
}

static void assert_same_blob(mu_blob *got, mu_blob *sent) {
    assert_int_equal(mu_blob_size(got), mu_blob_size(sent));
    assert_memory_equal(mu_blob_data(got), mu_blob_data(sent), mu_blob_size(sent));
}

TEST(a_request_survives_any_slicing) {
    for (uint64_t seed = 0, round = 0; round < 200; round++) {
        MU_SCOPED(mu_exec_request_clear) mu_exec_request sent = random_request(&seed);
        BYTES *bytes = arrival_of(&sent, false, &seed);
        void *decoded = NULL;
        assert_ok(mu_exec_request_codec.decode(&mu_exec_request_codec, bytes, &decoded));
        const mu_exec_request *got = decoded;
        assert_true(got->id == sent.id && got->layer == 7 && got->weighted && got->timeout_ms == 9);
        assert_true(got->rows.dtype == MU_BF16 && got->output_dtype == MU_F32 &&
                    got->rows.rank == 2);
        assert_int_equal(got->rows.shape[1], sent.rows.shape[1]);
        assert_string_equal(got->model, "a model");
        assert_same_blob(got->rows.data, sent.rows.data);
        assert_same_blob(got->pair_rows, sent.pair_rows);
        assert_same_blob(got->pair_experts, sent.pair_experts);
        assert_same_blob(got->weights, sent.weights);
        mu_exec_request_codec.release(decoded);
    }
}

TEST(a_damaged_request_is_decoded_or_refused) {
    size_t refused = 0;
    for (uint64_t seed = 1, round = 0; round < 1000; round++) {
        MU_SCOPED(mu_exec_request_clear) mu_exec_request sent = random_request(&seed);
        BYTES *bytes = arrival_of(&sent, true, &seed);
        void *decoded = NULL;
        mu_status status = mu_exec_request_codec.decode(&mu_exec_request_codec, bytes, &decoded);
        refused += mu_failed(status);
        if (mu_failed(status))
            assert_fails(status, MU_INVALID_ARGUMENT, "malformed");
        else
            mu_exec_request_codec.release(decoded);
    }
    assert_true(refused > 100);
}

TEST(a_payload_is_sent_from_where_it_lies) {
    uint64_t seed = 2;
    mu_exec_reply reply = {.output = {MU_F32, 2, {1, 1024}, random_blob(4096, &seed)}};
    const unsigned char *payload = reply.output.data->data;
    unsigned char first = payload[0];
    BYTES *bytes = NULL;
    assert_ok(mu_exec_reply_codec.encode(&reply, &bytes));
    mu_exec_reply_clear(&reply);
    assert_ptr_equal(GRPC_SLICE_START_PTR(bytes->data.raw.slice_buffer.slices[1]), payload);
    assert_int_equal(payload[0], first);
}

static grpc_byte_buffer *bytes_of(const char *text, size_t size) {
    grpc_slice slice = grpc_slice_from_static_buffer(text, size);
    return grpc_raw_byte_buffer_create(&slice, 1);
}

TEST(an_array_may_come_packed_or_a_number_at_a_time) {
    static const char wire[] = "\x25\1\0\0\0"
                               "\x22\x08\2\0\0\0\3\0\0\0"
                               "\x25\4\0\0\0";
    BYTES *bytes = bytes_of(wire, sizeof wire - 1);
    void *decoded = NULL;
    assert_ok(mu_exec_request_codec.decode(&mu_exec_request_codec, bytes, &decoded));
    const mu_blob *rows = ((mu_exec_request *)decoded)->pair_rows;
    const uint32_t expected[] = {1, 2, 3, 4};
    assert_int_equal(rows->size, sizeof expected);
    assert_memory_equal(rows->data, expected, sizeof expected);
    mu_exec_request_codec.release(decoded);
}

TEST(a_length_that_lies_takes_no_memory) {
    static const char wire[] = "\x22\xFF\xFF\xFF\x7F"
                               "abcd";
    BYTES *bytes = bytes_of(wire, sizeof wire - 1);
    void *decoded = NULL;
    assert_fails(mu_exec_request_codec.decode(&mu_exec_request_codec, bytes, &decoded),
                 MU_INVALID_ARGUMENT, "too short");
}

TEST(a_control_message_arrives_printable) {
    mu_pb_hardware hardware =
        MU_PB(hardware, .n_instruction_sets = 1, .instruction_sets = (char *[]){"a\xFF"});
    BYTES *bytes = NULL;
    assert_ok(mu_control_encode(
        &MU_PB(hello_request, .host_name = "é\x1b[2J", .public_key = "a\nb", .hardware = &hardware),
        &bytes));
    const mu_codec codec = MU_CONTROL_CODEC(mu_pb_hello_request_descriptor);
    MU_SCOPED(mu_pb_drop) void *decoded = NULL;
    assert_ok(mu_control_decode(&codec, bytes, &decoded));
    const mu_pb_hello_request *hello = decoded;
    assert_string_equal(hello->host_name, "é?[2J");
    assert_string_equal(hello->public_key, "a\nb");
    assert_string_equal(hello->hardware->instruction_sets[0], "a?");
}

static mu_status decode_copy(const ProtobufCMessage *message) {
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    MU_SCOPED(mu_pb_drop) void *decoded = NULL;
    assert_ok(mu_control_pack(message, &packed));
    return mu_control_unpack(message->descriptor, packed->data, packed->size, &decoded);
}

TEST(a_request_is_refused_for_a_bad_name_but_not_for_a_metrics) {
    assert_fails(decode_copy(&MU_PB(delete_job_request, .name = "a\xFF").base), MU_INVALID_ARGUMENT,
                 "is not a name");
    mu_pb_metric *metric = &MU_PB(metric, .name = "cat\n");
    assert_ok(
        decode_copy(&MU_PB(report_evaluation_request, .n_metrics = 1, .metrics = &metric).base));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_survives_any_slicing),
        cmocka_unit_test(a_damaged_request_is_decoded_or_refused),
        cmocka_unit_test(a_payload_is_sent_from_where_it_lies),
        cmocka_unit_test(an_array_may_come_packed_or_a_number_at_a_time),
        cmocka_unit_test(a_length_that_lies_takes_no_memory),
        cmocka_unit_test(a_control_message_arrives_printable),
        cmocka_unit_test(a_request_is_refused_for_a_bad_name_but_not_for_a_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
