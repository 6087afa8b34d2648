#include <endian.h>
#include <errno.h>
#include <jansson.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "support/testing.h"
#include "tensor/safetensors.h"

#define TENSOR(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static const char good_header[] =
    "{\"__metadata__\":{\"format\":\"pt\"},"
    "\"b\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[8,32]},"
    "\"a\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[0,8]},"
    "\"c\":{\"dtype\":\"U8\",\"shape\":[0,9],\"data_offsets\":[8,8]},"
    "\"d\":{\"dtype\":\"Q3\",\"shape\":[8],\"data_offsets\":[32,35]}} ";
enum {
    GOOD_DATA_BYTES = 35,
    GOOD_DATA_AT = 8 + sizeof good_header - 1,
};

typedef struct tally {
    uint64_t file_size;
    size_t tensors;
    uint64_t bytes;
    mu_stored_tensor first;
} tally;

static mu_status count_tensor(void *context, const mu_stored_tensor *tensor) {
    tally *seen = context;
    assert_in_range(tensor->offset, 8, seen->file_size);
    assert_in_range(tensor->bytes, 0, seen->file_size - tensor->offset);
    if (seen->tensors++ == 0)
        seen->first = *tensor;
    seen->bytes += tensor->bytes;
    return MU_OK;
}

static mu_status scan_bytes(const void *bytes, size_t size, tally *seen) {
    MU_SCOPED(mu_fd_drop) int fd = memfd_create("weights", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    *seen = (tally){.file_size = size};
    return mu_safetensors_scan(fd, size, count_tensor, seen);
}

typedef struct image {
    uint8_t bytes[512];
    size_t size;
} image;

static void set_length(image *file, uint64_t length) {
    length = htole64(length);
    memcpy(file->bytes, &length, sizeof length);
}

static image make_image(const char *header, size_t data_bytes) {
    image file = {.size = 8 + strlen(header) + data_bytes};
    set_length(&file, strlen(header));
    assert_true(mu_text_copy((char *)file.bytes + 8, sizeof file.bytes - 8, header));
    return file;
}

static mu_status scan(image file) {
    tally seen;
    return scan_bytes(file.bytes, file.size, &seen);
}

TEST(scalars_empty_tensors_and_new_dtypes_are_all_visited) {
    image file = make_image(good_header, GOOD_DATA_BYTES);
    tally seen;
    assert_ok(scan_bytes(file.bytes, file.size, &seen));
    assert_int_equal(seen.tensors, 4);
    assert_int_equal(seen.first.rank, 2);
    assert_int_equal(seen.first.shape[1], 3);
    assert_int_equal(seen.first.offset, GOOD_DATA_AT + 8);
    assert_int_equal(seen.first.bytes, 24);
}

TEST(a_file_cut_at_any_byte_is_called_truncated) {
    image file = make_image(good_header, GOOD_DATA_BYTES);
    while (file.size-- > 0)
        assert_fails(scan(file), MU_DATA_LOSS, "truncated");
}

TEST(a_false_header_length_is_refused) {
    image file = make_image(good_header, GOOD_DATA_BYTES);
    set_length(&file, UINT64_MAX);
    assert_fails(scan(file), MU_DATA_LOSS, "claims 18446744073709551615 bytes");
    set_length(&file, MU_MAX_HEADER_BYTES + 1);
    assert_fails(scan(file), MU_DATA_LOSS, "the limit is 32.0 MiB");
    set_length(&file, strlen(good_header) - 1);
    assert_fails(scan(file), MU_DATA_LOSS, "1 bytes after d belong to no tensor");
    set_length(&file, 0);
    assert_fails(scan(file), MU_DATA_LOSS, "the header is not valid");
}

TEST(a_lying_header_is_refused_with_its_cause) {
    static const struct {
        const char *header;
        const char *words;
    } cases[] = {
        {"[]", "must be a JSON object"},
        {"{\"a\":1}", "a: it has no dtype"},
        {"{" TENSOR("a", "F32", "3", "0,8") "}", "needs 12 bytes of F32, but its offsets span 8"},
        {"{" TENSOR("a", "F32", "-2", "0,8") "}", "its shape is not"},
        {"{" TENSOR("a", "F32", "2.0", "0,8") "}", "its shape is not"},
        {"{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,8", "0,8") "}", "at most 16"},
        {"{" TENSOR("a", "F32", "4611686018427387906", "0,8") "}", "overflows"},
        {"{" TENSOR("a", "F32", "2", "8,0") "}", "not a start and an end"},
        {"{" TENSOR("a", "F32", "2", "8") "}", "not a start and an end"},
        {"{" TENSOR("a", "F32", "2", "-8,0") "}", "not a start and an end"},
        {"{" TENSOR("a", "U8", "8", "9223372036854775799,9223372036854775807") "}", "truncated"},
        {"{" TENSOR("a", "U8", "8", "0,18446744073709551624") "}", "too big integer"},
        {"{" TENSOR("a", "U8", "8", "0,8") "," TENSOR("b", "U8", "4", "4,8") "}", "a overlaps b"},
        {"{" TENSOR("a", "U8", "4", "0,4") "," TENSOR("a", "U8", "4", "4,8") "}", "duplicate"},
        {"{" TENSOR("a", "U8", "4", "4,8") "}", "4 bytes after the header belong to no tensor"},
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++)
        assert_fails(scan(make_image(cases[i].header, 8)), MU_DATA_LOSS, cases[i].words);
}

static size_t allocations_left;

static void *allocate_until_spent(size_t size) {
    if (allocations_left-- > 0)
        return malloc(size);
    errno = ENOMEM;
    return NULL;
}

/* A run would set a sound checkpoint aside for DATA_LOSS. */
TEST(a_want_of_memory_is_not_taken_for_damage) {
    image file = make_image(good_header, GOOD_DATA_BYTES);
    size_t granted = 0;
    for (;; granted++) {
        allocations_left = granted;
        json_set_alloc_funcs(allocate_until_spent, free);
        mu_status status = scan(file);
        json_set_alloc_funcs(malloc, free);
        if (!mu_failed(status))
            break;
        assert_fails(status, MU_RESOURCE_EXHAUSTED, "out of memory");
    }
    assert_true(granted > 0);
}

static void mutate(image *file, uint64_t *seed) {
    static const char telling[] = "0123456789-,:[]{}\"e. ";
    size_t at = test_random(seed) % GOOD_DATA_AT;
    uint64_t choice = test_random(seed);
    if (choice % 4 == 0) {
        file->bytes[at] = (uint8_t)(choice >> 8);
        return;
    }
    if (choice % 4 == 1 && at >= 8) { /* Inserts, and keeps the length true. */
        memmove(file->bytes + at + 1, file->bytes + at, file->size++ - at);
        set_length(file, file->size - 8 - GOOD_DATA_BYTES);
    }
    file->bytes[at] = (uint8_t)telling[(choice >> 8) % strlen(telling)];
}

TEST(a_mutated_header_is_refused_or_still_accounts_for_every_byte) {
    enum {
        ROUNDS = 20000
    };
    uint64_t seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        image file = make_image(good_header, GOOD_DATA_BYTES);
        for (int i = 0; i <= round % 3; i++)
            mutate(&file, &seed);
        tally seen;
        mu_status status = scan_bytes(file.bytes, file.size, &seen);
        if (mu_failed(status)) {
            assert_int_equal(status.code, MU_DATA_LOSS);
            assert_true(*status.message && mu_text_is_printable(status.message));
            continue;
        }
        uint64_t length = 0;
        memcpy(&length, file.bytes, sizeof length);
        assert_int_equal(8 + le64toh(length) + seen.bytes, file.size);
        accepted++;
    }
    assert_in_range(accepted, ROUNDS / 100, ROUNDS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_empty_tensors_and_new_dtypes_are_all_visited),
        cmocka_unit_test(a_file_cut_at_any_byte_is_called_truncated),
        cmocka_unit_test(a_false_header_length_is_refused),
        cmocka_unit_test(a_lying_header_is_refused_with_its_cause),
        cmocka_unit_test(a_want_of_memory_is_not_taken_for_damage),
        cmocka_unit_test(a_mutated_header_is_refused_or_still_accounts_for_every_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
