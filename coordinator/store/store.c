#include "coordinator/store/store.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "client/state.h"
#include "rpc/control.h"
#include "rpc/runner.h"

/* Rows are changes that own their key and record. */
typedef struct rows {
    mu_change *items;
    size_t count, capacity;
} rows;

struct mu_store {
    mu_engine *engine;
    mu_database *database;
    mu_runner *runner;
    rows tables[MU_TABLES];
    size_t pending[MU_TABLES]; /* changes, each with room waiting in its table */
};

struct mu_commit {
    mu_chore chore;
    mu_store *store;
    rows changes;
    void (*done)(void *context, mu_status outcome);
    void *context;
};

static void release_row(mu_change *row) {
    free((char *)row->key);
    mu_control_release((void *)row->record);
}

static void rows_clear(rows *list) {
    for (size_t i = 0; i < list->count; i++)
        release_row(&list->items[i]);
    free(list->items);
}

static mu_status add_copy(rows *list, const mu_change *change) {
    MU_SCOPED(mu_free_drop) char *key = NULL;
    void *record = NULL;
    MU_TRY(MU_RESERVE(list->items, list->capacity, list->count + 1));
    MU_TRY(mu_text_format(&key, "%s", change->key));
    if (change->record)
        MU_TRY(mu_allocated(record = mu_control_clone(change->record)));
    list->items[list->count++] = (mu_change){change->table, MU_TAKE(key), record};
    return MU_OK;
}

static mu_status remember(void *context, const mu_change *record) {
    mu_store *store = context;
    return add_copy(&store->tables[record->table], record);
}

mu_status mu_store_open(mu_engine *engine, const char *folder, mu_store **out) {
    mu_path path;
    MU_TRY(mu_path_format(&path, "%s/" MU_STATE_DATABASE, folder));
    MU_SCOPED(mu_store_drop) mu_store *store = NULL;
    MU_TRY(MU_NEW(store));
    store->engine = engine;
    MU_TRY(mu_database_open(path.text, &store->database));
    MU_TRY(mu_database_read(store->database, remember, store));
    MU_TRY(mu_runner_create(engine, "muster-store", &store->runner));
    *out = MU_TAKE(store);
    return MU_OK;
}

void mu_store_close(mu_store *store) {
    mu_runner_drop(&store->runner);
    mu_database_drop(&store->database);
    for (mu_table table = 0; table < MU_TABLES; table++)
        rows_clear(&store->tables[table]);
    free(store);
}

/* The count of rows if there is none. */
static size_t index_of(const rows *table, const char *key) {
    size_t index = 0;
    while (index < table->count && !mu_text_equal(table->items[index].key, key))
        index++;
    return index;
}

const void *mu_store_get(const mu_store *store, mu_table table, const char *key) {
    size_t index = index_of(&store->tables[table], key);
    return index < mu_store_count(store, table) ? mu_store_at(store, table, index) : NULL;
}

size_t mu_store_pending(const mu_store *store, mu_table table) {
    return store->pending[table];
}

size_t mu_store_count(const mu_store *store, mu_table table) {
    return store->tables[table].count;
}

const void *mu_store_at(const mu_store *store, mu_table table, size_t index) {
    return store->tables[table].items[index].record;
}

/* Takes the change. Room was made before it went to the disk, so memory cannot fall behind. */
static void apply(rows *table, mu_change *change) {
    size_t index = index_of(table, change->key);
    if (index < table->count)
        release_row(&table->items[index]);
    else
        table->count++;
    mu_change *row = &table->items[index];
    *row = *change;
    *change = (mu_change){0};
    if (!row->record) {
        release_row(row);
        memmove(row, row + 1, (--table->count - index) * sizeof *row);
    }
}

static void destroy_commit(mu_commit *commit) {
    rows_clear(&commit->changes);
    free(commit);
}

MU_DEFINE_DROP(mu_commit, destroy_commit);

static mu_status write_to_disk(mu_chore *chore) {
    const mu_commit *commit = MU_OWNER(chore, mu_commit, chore);
    return mu_database_write(commit->store->database, commit->changes.items, commit->changes.count);
}

static void finish_commit(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_commit_drop) mu_commit *commit = MU_OWNER(chore, mu_commit, chore);
    mu_store *store = commit->store;
    for (size_t i = 0; i < commit->changes.count; i++) {
        mu_change *change = &commit->changes.items[i];
        store->pending[change->table]--;
        if (!mu_failed(outcome))
            apply(&store->tables[change->table], change);
    }
    if (commit->done)
        commit->done(commit->context, outcome);
}

mu_status mu_store_write(mu_store *store, const mu_change *changes, size_t count,
                         void (*done)(void *context, mu_status outcome), void *context,
                         mu_commit **out) {
    MU_SCOPED(mu_commit_drop) mu_commit *commit = NULL;
    MU_TRY(MU_NEW(commit));
    *commit = (mu_commit){.chore = {.work = write_to_disk, .done = finish_commit},
                          .store = store,
                          .done = done,
                          .context = context};
    for (size_t i = 0; i < count; i++) {
        rows *table = &store->tables[changes[i].table];
        MU_TRY(MU_RESERVE(table->items, table->capacity,
                          table->count + store->pending[changes[i].table] + count));
        MU_TRY(add_copy(&commit->changes, &changes[i]));
    }
    for (size_t i = 0; i < count; i++)
        store->pending[changes[i].table]++;
    if (out)
        *out = commit;
    mu_runner_submit(store->runner, &MU_TAKE(commit)->chore);
    return MU_OK;
}

void mu_commit_disown(mu_commit *commit) {
    commit->done = NULL;
}

typedef struct answer {
    mu_request *request;
    void *reply;
} answer;

static void destroy_answer(answer *waiting) {
    mu_control_release(waiting->reply);
    free(waiting);
}

MU_DEFINE_DROP(answer, destroy_answer);

static void send_answer(void *context, mu_status outcome) {
    MU_SCOPED(answer_drop) answer *waiting = context;
    if (mu_failed(outcome))
        mu_request_fail(waiting->request, outcome);
    else
        mu_request_reply(waiting->request, waiting->reply);
}

mu_status mu_store_write_and_reply(mu_store *store, const mu_change *changes, size_t count,
                                   mu_request *request, const ProtobufCMessage *reply) {
    MU_SCOPED(answer_drop) answer *waiting = NULL;
    MU_TRY(MU_NEW(waiting));
    waiting->request = request;
    MU_TRY(mu_allocated(waiting->reply = mu_control_clone(reply)));
    MU_TRY(mu_store_write(store, changes, count, send_answer, waiting, NULL));
    waiting = NULL;
    return MU_OK;
}

static void keep_outcome(void *context, mu_status outcome) {
    *(mu_status *)context = outcome;
}

mu_status mu_store_write_and_wait(mu_store *store, const mu_change *changes, size_t count) {
    mu_status outcome = MU_OK;
    MU_TRY(mu_store_write(store, changes, count, keep_outcome, &outcome, NULL));
    while (mu_runner_backlog(store->runner) > 0)
        mu_engine_step(store->engine, MU_NEVER);
    return outcome;
}
