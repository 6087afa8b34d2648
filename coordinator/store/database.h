/* The SQLite file under the store: tables of protobuf records by key. Every call blocks. */
#ifndef MU_COORDINATOR_STORE_DATABASE_H
#define MU_COORDINATOR_STORE_DATABASE_H

#include "base/memory.h"
#include "messages.h"

typedef enum mu_table {
    MU_TABLE_TOKENS,      /* mu_pb_token_claims, by id */
    MU_TABLE_MEMBERS,     /* mu_pb_member, by id */
    MU_TABLE_REVOCATIONS, /* mu_pb_revocation_record, by id */
    MU_TABLE_WORKERS,     /* mu_pb_worker_record, by id */
    MU_TABLE_MODELS,      /* mu_pb_model, by name */
    MU_TABLE_JOBS,        /* mu_pb_job_record, by name */
    MU_TABLES,
} mu_table;

typedef struct mu_change {
    mu_table table;
    const char *key;
    const void *record; /* NULL deletes */
} mu_change;

/* For one thread at a time. */
typedef struct mu_database mu_database;

/* Makes or upgrades the file. One from a later release is refused, and left as it is. */
MU_MUST_USE mu_status mu_database_open(const char *path, mu_database **out);
void mu_database_close(mu_database *database);
MU_DEFINE_DROP(mu_database, mu_database_close);

/* Lends each record to `visit`, oldest first. */
MU_MUST_USE mu_status mu_database_read(mu_database *database,
                                       mu_status (*visit)(void *context, const mu_change *record),
                                       void *context);

/* All or none. On success they are on the disk. */
MU_MUST_USE mu_status mu_database_write(mu_database *database, const mu_change *changes,
                                        size_t count);

#endif
