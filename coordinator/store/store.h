/* What the coordinator must not forget. Reads come from memory, and see what has been committed.
 * Writes go to the disk on another thread, in order. */
#ifndef MU_COORDINATOR_STORE_STORE_H
#define MU_COORDINATOR_STORE_STORE_H

#include "coordinator/store/database.h"
#include "rpc/server.h"

typedef struct mu_store mu_store;
typedef struct mu_commit mu_commit;

MU_MUST_USE mu_status mu_store_open(mu_engine *engine, const char *folder, mu_store **out);

/* Steps the engine until every write is done. */
void mu_store_close(mu_store *store);
MU_DEFINE_DROP(mu_store, mu_store_close);

/* A record is good until the engine is next stepped. mu_store_get returns NULL if there is none. */
const void *mu_store_get(const mu_store *store, mu_table table, const char *key);
size_t mu_store_count(const mu_store *store, mu_table table);
const void *mu_store_at(const mu_store *store, mu_table table, size_t index);

/* How many changes are on their way to the disk, and cannot be read yet. */
size_t mu_store_pending(const mu_store *store, mu_table table);

/* Copies the changes and commits them, all or none. Then `done` runs, unless this fails. `done` and
 * `out` may be NULL. With no changes it only waits for earlier writes. */
MU_MUST_USE mu_status mu_store_write(mu_store *store, const mu_change *changes, size_t count,
                                     void (*done)(void *context, mu_status outcome), void *context,
                                     mu_commit **out);

/* The write goes on, but its `done` does not run. */
void mu_commit_disown(mu_commit *commit);

/* Writes, and only then answers `request`: with a copy of `reply`, or with the failure. If this
 * fails the request has not been answered. */
MU_MUST_USE mu_status mu_store_write_and_reply(mu_store *store, const mu_change *changes,
                                               size_t count, mu_request *request,
                                               const ProtobufCMessage *reply);

/* Writes, stepping the engine until it is over. */
MU_MUST_USE mu_status mu_store_write_and_wait(mu_store *store, const mu_change *changes,
                                              size_t count);

#endif
