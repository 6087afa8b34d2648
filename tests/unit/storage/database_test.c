#include <string.h>

#include "base/strings.h"
#include "base/text.h"
#include "coordinator/store/database.h"
#include "storage/story.h"

enum {
    VERSIONS = 4,
    PADDING = 6000 /* so that a change takes several pages */
};

static mu_database *writer;

static mu_status open_in(const char *folder, mu_database **out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/muster.db", folder));
    return mu_database_open(path.text, out);
}

static void close_writer(void) {
    mu_database_drop(&writer);
}

/* Version N has one revocation, named N, and a member that says so. */
static mu_status write_version(const char *folder, unsigned version) {
    static char padding[PADDING];
    memset(padding, 'x', sizeof padding - 1);
    char name[] = {(char)('0' + version), '\0'};
    char former[] = {(char)(*name - 1), '\0'};
    const mu_change changes[] = {
        {MU_TABLE_REVOCATIONS, former, NULL},
        {MU_TABLE_MEMBERS, "m", &MU_PB(member, .id = name, .token_id = padding)},
        {MU_TABLE_REVOCATIONS, name, &MU_PB(revocation_record, .id = name)},
    };
    if (!writer)
        MU_TRY(open_in(folder, &writer));
    MU_TRY(mu_database_write(writer, changes, MU_COUNT(changes)));
    /* That moves the log into the file. */
    if (version % 2 == 0)
        close_writer();
    return MU_OK;
}

static mu_status note_record(void *names, const mu_change *change) {
    const mu_pb_member *member = change->record;
    return mu_strings_add(names, change->table == MU_TABLE_MEMBERS ? member->id : change->key);
}

static mu_status read_version(const char *folder, unsigned *version) {
    MU_SCOPED(mu_database_drop) mu_database *reader = NULL;
    MU_SCOPED(mu_strings_clear) mu_strings names = {0};
    MU_TRY(open_in(folder, &reader));
    MU_TRY(mu_database_read(reader, note_record, &names));
    if (names.count == 0)
        return MU_OK;
    if (names.count != 2 || !mu_text_equal(names.items[0], names.items[1]))
        return MU_ERROR(MU_DATA_LOSS, "the records are of %s",
                        mu_format_list(names.items, names.count).text);
    *version = (unsigned)(*names.items[0] - '0');
    return MU_OK;
}

static const story the_store = {VERSIONS, write_version, close_writer, .read = read_version};
TEST_STORY(the_store);

int main(void) {
    const struct CMUnitTest tests[] = {STORY_TESTS(the_store)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
