#include "support/testing.h"

#include <sqlite3.h>

#include "base/file.h"
#include "coordinator/store/store.h"

typedef struct opened {
    mu_engine *engine;
    mu_store *store;
} opened;

static mu_status open_store(void **state, opened *out) {
    assert_ok(mu_engine_create(&out->engine));
    return mu_store_open(out->engine, test_folder(state), &out->store);
}

static void close_store(opened *both) {
    mu_store_drop(&both->store);
    mu_engine_drop(&both->engine);
    *both = (opened){0};
}

static void run_sql(void **state, const char *sql) {
    sqlite3 *database = NULL;
    assert_int_equal(sqlite3_open(test_path(state, "muster.db").text, &database), SQLITE_OK);
    assert_int_equal(sqlite3_exec(database, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(database);
}

#define PUT(key, token) \
    { MU_TABLE_MEMBERS, (key), &MU_PB(member, .id = (key), .token_id = (token)) }

static void assert_holds_the_survivors(const mu_store *store) {
    assert_int_equal(mu_store_count(store, MU_TABLE_MEMBERS), 2);
    const mu_pb_member *first = mu_store_at(store, MU_TABLE_MEMBERS, 0);
    assert_string_equal(first->id, "z'); DROP TABLE members; --");
    assert_string_equal(first->token_id, "new");
    assert_non_null(mu_store_get(store, MU_TABLE_MEMBERS, "c"));
    assert_null(mu_store_get(store, MU_TABLE_MEMBERS, "b"));
    assert_null(mu_store_get(store, MU_TABLE_TOKENS, "c"));
}

TEST(what_was_written_is_read_now_and_after_a_restart) {
    MU_SCOPED(close_store) opened both = {0};
    assert_ok(open_store(state, &both));
    const mu_change first[] = {PUT("z'); DROP TABLE members; --", "old"), PUT("b", ""),
                               PUT("c", "")};
    const mu_change second[] = {{MU_TABLE_MEMBERS, "b", NULL},
                                {MU_TABLE_MEMBERS, "never there", NULL},
                                PUT("z'); DROP TABLE members; --", "new")};
    assert_ok(mu_store_write(both.store, first, 3, NULL, NULL, NULL));
    assert_int_equal(mu_store_count(both.store, MU_TABLE_MEMBERS), 0);
    assert_ok(mu_store_write_and_wait(both.store, second, 3));
    assert_holds_the_survivors(both.store);
    close_store(&both);
    assert_ok(open_store(state, &both));
    assert_holds_the_survivors(both.store);
}

TEST(a_write_that_fails_halfway_leaves_nothing) {
    MU_SCOPED(close_store) opened both = {0};
    assert_ok(open_store(state, &both));
    run_sql(state, "CREATE TRIGGER fault BEFORE INSERT ON members WHEN NEW.key = 'b' BEGIN SELECT "
                   "RAISE(ABORT, 'planted'); END");
    const mu_change changes[] = {PUT("a", ""), PUT("b", ""), PUT("c", "")};
    assert_fails(mu_store_write_and_wait(both.store, changes, 2), MU_DATA_LOSS, "planted");
    assert_ok(mu_store_write_and_wait(both.store, changes + 2, 1));
    assert_int_equal(mu_store_count(both.store, MU_TABLE_MEMBERS), 1);
    close_store(&both);
    assert_ok(open_store(state, &both));
    assert_int_equal(mu_store_count(both.store, MU_TABLE_MEMBERS), 1);
}

TEST(a_file_of_schema_1_keeps_its_records_and_gains_jobs) {
    run_sql(state, "CREATE TABLE tokens (key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);"
                   "CREATE TABLE members (key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);"
                   "CREATE TABLE revocations (key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);"
                   "CREATE TABLE workers (key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);"
                   "CREATE TABLE models (key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);"
                   "INSERT INTO members VALUES ('a', x'0a01611001');"
                   "PRAGMA user_version = 1");
    MU_SCOPED(close_store) opened both = {0};
    assert_ok(open_store(state, &both));
    assert_ok(mu_store_write_and_wait(
        both.store, &(mu_change){MU_TABLE_JOBS, "j", &MU_PB(job_record, .id = "j-1")}, 1));
    close_store(&both);
    assert_ok(open_store(state, &both));
    const mu_pb_member *admin = mu_store_get(both.store, MU_TABLE_MEMBERS, "a");
    assert_int_equal(admin->role, MU_PB_ROLE_ADMIN);
    assert_non_null(mu_store_get(both.store, MU_TABLE_JOBS, "j"));
}

TEST(a_later_schema_and_a_damaged_file_are_refused_by_name) {
    MU_SCOPED(close_store) opened both = {0};
    run_sql(state, "PRAGMA user_version = 99");
    assert_fails(open_store(state, &both), MU_FAILED_PRECONDITION, "schema version 99");
    close_store(&both);
    assert_ok(mu_file_replace(test_folder(state), "muster.db",
                              "This is not a database, though it is long enough."));
    assert_fails(open_store(state, &both), MU_DATA_LOSS, "muster.db: file is not a database");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(what_was_written_is_read_now_and_after_a_restart),
        folder_test(a_write_that_fails_halfway_leaves_nothing),
        folder_test(a_file_of_schema_1_keeps_its_records_and_gains_jobs),
        folder_test(a_later_schema_and_a_damaged_file_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
