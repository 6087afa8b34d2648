/* Every worker that has said Hello and was not removed. */
#ifndef MU_COORDINATOR_MEMBERS_ROSTER_H
#define MU_COORDINATOR_MEMBERS_ROSTER_H

#include "base/index.h"
#include "coordinator/members/presence.h"
#include "coordinator/store/store.h"
#include "rpc/control.h"

typedef struct mu_roster_entry {
    mu_list link;
    mu_index_entry by_id;
    char id[MU_ID_SIZE];
    mu_presence presence;
    char session[MU_ID_SIZE];
    mu_pb_hello_request *hello;         /* the last; it has hardware */
    mu_pb_heartbeat_request *heartbeat; /* the last, or NULL */
    uint64_t speed;    /* above 0: that of its Hello, until the steward follows its heartbeats */
    mu_status problem; /* why the last dial-back failed */
    int64_t clock_offset_ms, certificate_expires; /* as of its last heartbeat */
} mu_roster_entry;

/* Lives inside its owner. It borrows `worker`, which may be on its way out of the roster. */
typedef struct mu_roster_observer {
    mu_list link;
    void (*notify)(struct mu_roster_observer *observer, const mu_roster_entry *worker,
                   mu_effect effect);
} mu_roster_observer;

/* As in a heartbeat's reply. */
typedef struct mu_duties {
    bool loading, needed;
} mu_duties;

typedef struct mu_roster {
    mu_list entries; /* in the order first seen */
    mu_index index;  /* of those, since each heartbeat looks one up */
    mu_log log;
    mu_list observers;
    /* For whoever places experts to set, before any heartbeat. */
    mu_duties (*assess)(void *assessor, mu_roster_entry *worker);
    void *assessor;
} mu_roster;

/* Starts with the stored workers, all disconnected. */
MU_MUST_USE mu_status mu_roster_open(const mu_store *store, mu_log log, mu_roster **out);
void mu_roster_close(mu_roster *roster);
MU_DEFINE_DROP(mu_roster, mu_roster_close);

/* NULL if there is none. */
mu_roster_entry *mu_roster_find(const mu_roster *roster, const char *id);

size_t mu_roster_count_serving(const mu_roster *roster);

/* Keeps a copy of a worker's Hello, adding the worker if it is new. */
MU_MUST_USE mu_status mu_roster_record_hello(mu_roster *roster, const char *id,
                                             const mu_pb_hello_request *hello,
                                             mu_roster_entry **out);

/* Passes on what an event on `worker`'s presence returned. */
void mu_roster_announce(const mu_roster *roster, const mu_roster_entry *worker, mu_effect effect);

void mu_roster_remove(mu_roster *roster, mu_roster_entry *worker);

/* Stores `worker`, as mu_store_write does. */
MU_MUST_USE mu_status mu_roster_save(mu_store *store, const mu_roster_entry *worker,
                                     void (*done)(void *context, mu_status outcome), void *context,
                                     mu_commit **out);

/* Stores `worker`, and then answers as mu_store_write_and_reply does. */
MU_MUST_USE mu_status mu_roster_save_and_reply(mu_store *store, const mu_roster_entry *worker,
                                               mu_request *request, const ProtobufCMessage *reply);

/* Adds a mu_pb_worker_info for each. */
MU_MUST_USE mu_status mu_roster_describe(const mu_roster *roster, mu_messages *out);

#endif
