#include "coordinator/store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

enum {
    SCHEMA_VERSION = 2,
    BUSY_TIMEOUT_MS = 5000
};

static const struct {
    const char *name;
    const ProtobufCMessageDescriptor *record;
} tables[MU_TABLES] = {
    [MU_TABLE_TOKENS] = {"tokens", &mu_pb_token_claims_descriptor},
    [MU_TABLE_MEMBERS] = {"members", &mu_pb_member_descriptor},
    [MU_TABLE_REVOCATIONS] = {"revocations", &mu_pb_revocation_record_descriptor},
    [MU_TABLE_WORKERS] = {"workers", &mu_pb_worker_record_descriptor},
    [MU_TABLE_MODELS] = {"models", &mu_pb_model_descriptor},
    [MU_TABLE_JOBS] = {"jobs", &mu_pb_job_record_descriptor},
};

MU_DEFINE_DROP(sqlite3_stmt, sqlite3_finalize);

struct mu_database {
    sqlite3 *sqlite;
    char *path;
};

static mu_status check(const mu_database *database, int result) {
    if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE)
        return MU_OK;
    return MU_ERROR(result == SQLITE_FULL ? MU_RESOURCE_EXHAUSTED : MU_DATA_LOSS, "%s: %s",
                    database->path, sqlite3_errmsg(database->sqlite));
}

static mu_status execute(const mu_database *database, const char *sql) {
    return check(database, sqlite3_exec(database->sqlite, sql, NULL, NULL, NULL));
}

/* The statement is `before`, the table's name, then `after`. */
static mu_status prepare(const mu_database *database, const char *before, mu_table table,
                         const char *after, sqlite3_stmt **out) {
    MU_SCOPED(mu_free_drop) char *sql = NULL;
    MU_TRY(mu_text_format(&sql, "%s %s %s", before, tables[table].name, after));
    return check(database, sqlite3_prepare_v2(database->sqlite, sql, -1, out, NULL));
}

static mu_status read_version(const mu_database *database, int *out) {
    MU_SCOPED(sqlite3_stmt_drop) sqlite3_stmt *query = NULL;
    MU_TRY(check(database,
                 sqlite3_prepare_v2(database->sqlite, "PRAGMA user_version", -1, &query, NULL)));
    MU_TRY(check(database, sqlite3_step(query)));
    *out = sqlite3_column_int(query, 0);
    return MU_OK;
}

/* Each version so far has only added tables. */
static mu_status upgrade_schema(const mu_database *database) {
    char sql[1024] = "BEGIN;";
    for (mu_table table = 0; table < MU_TABLES; table++)
        mu_text_append(sql, sizeof sql,
                       "CREATE TABLE IF NOT EXISTS %s "
                       "(key TEXT PRIMARY KEY NOT NULL, record BLOB NOT NULL);",
                       tables[table].name);
    mu_text_append(sql, sizeof sql, "PRAGMA user_version = %d; COMMIT", SCHEMA_VERSION);
    return execute(database, sql);
}

mu_status mu_database_open(const char *path, mu_database **out) {
    /* SQLite would make the file readable by all; its journal copies the file's mode. */
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return MU_ERRNO(errno, "cannot open %s", path);
    close(fd);

    MU_SCOPED(mu_database_drop) mu_database *database = NULL;
    MU_TRY(MU_NEW(database));
    MU_TRY(mu_text_format(&database->path, "%s", path));
    MU_TRY(check(database, sqlite3_open_v2(path, &database->sqlite, SQLITE_OPEN_READWRITE, NULL)));
    sqlite3_busy_timeout(database->sqlite, BUSY_TIMEOUT_MS);
    int version = 0;
    MU_TRY(read_version(database, &version));
    if (version > SCHEMA_VERSION)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "%s has schema version %d, from a later release; Muster " MU_VERSION
                        " reads up to %d",
                        path, version, SCHEMA_VERSION);
    MU_TRY(execute(database, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
    if (version < SCHEMA_VERSION)
        MU_TRY(upgrade_schema(database));
    /* SQLite flushes the names of the file and its log too, but goes on if that fails. */
    MU_TRY(mu_folder_sync_parent(path));
    *out = MU_TAKE(database);
    return MU_OK;
}

void mu_database_close(mu_database *database) {
    sqlite3_close(database->sqlite);
    free(database->path);
    free(database);
}

static mu_status read_table(const mu_database *database, mu_table table,
                            mu_status (*visit)(void *context, const mu_change *record),
                            void *context) {
    MU_SCOPED(sqlite3_stmt_drop) sqlite3_stmt *query = NULL;
    MU_TRY(prepare(database, "SELECT key, record FROM", table, "ORDER BY rowid", &query));
    int result = 0;
    while ((result = sqlite3_step(query)) == SQLITE_ROW) {
        const char *key = (const char *)sqlite3_column_text(query, 0);
        const uint8_t *bytes = sqlite3_column_blob(query, 1);
        size_t size = (size_t)sqlite3_column_bytes(query, 1);
        MU_SCOPED(mu_pb_drop)
        ProtobufCMessage *record =
            protobuf_c_message_unpack(tables[table].record, NULL, size, bytes);
        if (!key || !record)
            return MU_ERROR(MU_DATA_LOSS, "%s: a record in %s is damaged", database->path,
                            tables[table].name);
        MU_TRY(visit(context, &(mu_change){table, key, record}));
    }
    return check(database, result);
}

mu_status mu_database_read(mu_database *database,
                           mu_status (*visit)(void *context, const mu_change *record),
                           void *context) {
    for (mu_table table = 0; table < MU_TABLES; table++)
        MU_TRY(read_table(database, table, visit, context));
    return MU_OK;
}

static mu_status write_change(const mu_database *database, const mu_change *change) {
    MU_SCOPED(mu_free_drop) uint8_t *packed = NULL;
    MU_SCOPED(sqlite3_stmt_drop) sqlite3_stmt *statement = NULL;
    if (change->record) {
        MU_TRY(MU_NEW_ARRAY(packed, protobuf_c_message_get_packed_size(change->record)));
        size_t size = protobuf_c_message_pack(change->record, packed);
        MU_TRY(prepare(database, "INSERT INTO", change->table,
                       "VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET record = ?2", &statement));
        MU_TRY(check(database, sqlite3_bind_blob64(statement, 2, packed, size, SQLITE_STATIC)));
    } else {
        MU_TRY(prepare(database, "DELETE FROM", change->table, "WHERE key = ?1", &statement));
    }
    MU_TRY(check(database, sqlite3_bind_text(statement, 1, change->key, -1, SQLITE_STATIC)));
    return check(database, sqlite3_step(statement));
}

static mu_status transact(const mu_database *database, const mu_change *changes, size_t count) {
    MU_TRY(execute(database, "BEGIN IMMEDIATE"));
    for (size_t i = 0; i < count; i++)
        MU_TRY(write_change(database, &changes[i]));
    return execute(database, "COMMIT");
}

mu_status mu_database_write(mu_database *database, const mu_change *changes, size_t count) {
    mu_status status = transact(database, changes, count);
    if (!sqlite3_get_autocommit(database->sqlite))
        sqlite3_exec(database->sqlite, "ROLLBACK", NULL, NULL, NULL);
    return status;
}
