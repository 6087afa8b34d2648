#include <string.h>

#include "storage/story.h"
#include "worker/experts/cache.h"

enum {
    VERSIONS = 4,
    EXPERT_BYTES = 1000,
    ROOM = 2 * VERSIONS * EXPERT_BYTES
};

static mu_cache *writer;

static mu_pb_read_expert_request key_of(unsigned expert) {
    return MU_PB(read_expert_request, .fingerprint = "0123456789abcdef0123456789abcdef",
                 .expert = expert, .size = EXPERT_BYTES);
}

/* Version N adds expert N, whose every byte is N. */
static mu_status write_version(const char *folder, unsigned version) {
    char half[EXPERT_BYTES / 2];
    memset(half, (int)version, sizeof half);
    mu_pb_read_expert_request key = key_of(version);
    MU_SCOPED(mu_cache_file_close) mu_cache_file file = {0};
    if (!writer)
        MU_TRY(mu_cache_open(folder, ROOM, 0, &writer));
    MU_TRY(mu_cache_add(writer, &key, EXPERT_BYTES, &file));
    MU_TRY(mu_cache_file_write(&file, half, sizeof half));
    return mu_cache_file_write(&file, half, sizeof half);
}

static void close_writer(void) {
    mu_cache_drop(&writer);
}

/* An expert may be missing or be found damaged, but what is given out is right. */
static mu_status read_version(const char *folder, unsigned *version) {
    MU_SCOPED(mu_cache_drop) mu_cache *cache = NULL;
    MU_TRY(mu_cache_open(folder, ROOM, 0, &cache));
    for (unsigned expert = 1; expert <= VERSIONS; expert++) {
        char bytes[EXPERT_BYTES];
        char expected[EXPERT_BYTES];
        memset(expected, (int)expert, sizeof expected);
        mu_pb_read_expert_request key = key_of(expert);
        if (mu_failed(mu_cache_lend(cache, &key, bytes)))
            continue;
        if (memcmp(bytes, expected, sizeof bytes) != 0)
            return MU_ERROR(MU_DATA_LOSS, "expert %u has wrong bytes", expert);
        *version = expert;
    }
    return MU_OK;
}

static const story the_cache = {VERSIONS, write_version, close_writer, read_version,
                                .forgetful = true};
TEST_STORY(the_cache);

int main(void) {
    const struct CMUnitTest tests[] = {STORY_TESTS(the_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
