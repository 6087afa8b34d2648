/* What a router knows of each worker: its links, its pace, and whether it is in trouble. */
#ifndef MU_CLIENT_PEER_H
#define MU_CLIENT_PEER_H

#include "client/choice.h"
#include "client/link.h"

/* Large calls have a connection of their own, so that no small one waits behind their bytes. */
typedef enum mu_traffic {
    MU_TRAFFIC_SMALL,
    MU_TRAFFIC_LARGE,
    MU_TRAFFICS
} mu_traffic;

/* Running means of recent calls, in seconds. */
typedef struct mu_record {
    double delay, pace;
    mu_time taken;    /* 0 for never */
    uint64_t backlog; /* the work that this router is waiting for */
} mu_record;

typedef struct mu_peer {
    mu_list link;
    mu_link *links[MU_TRAFFICS];
    mu_record records[MU_TRAFFICS];
    mu_time troubled; /* when it was last late, or failed */
    mu_time probed;
} mu_peer;

/* Set the first three fields as for mu_link_create, and give `list` to mu_list_init. */
typedef struct mu_peers {
    mu_engine *engine;
    const mu_credentials *credentials;
    const mu_channel *model;
    mu_list list;
    size_t calls; /* that are under way; the router counts them */
} mu_peers;

/* The first gives NULL for a worker that is new, and the second adds it. A peer lasts until they
 * are all cleared. */
mu_peer *mu_peers_find(const mu_peers *peers, const char *worker_id);
MU_MUST_USE mu_status mu_peers_provide(mu_peers *peers, const char *worker_id, mu_peer **out);

/* No leg may be waiting. */
void mu_peers_clear(mu_peers *peers);

/* Between tries to hedge a portion that has nowhere else to go, or to reach a cluster that is
 * restarting. */
mu_time mu_peers_retry_interval(const mu_peers *peers);

static inline const char *mu_peer_id(const mu_peer *peer) {
    return mu_link_worker(peer->links[MU_TRAFFIC_SMALL]);
}

/* One that has not been heard since its trouble is doubtful, and is probed now and then. What was
 * measured fades, so that one which was slow gets another chance. */
mu_outlook mu_peer_foresee(mu_peer *peer, const mu_pb_share *share, mu_traffic traffic,
                           mu_time now);

/* `work` took `computing` on the worker, and `waiting` besides. */
void mu_peer_note(mu_peer *peer, mu_traffic traffic, uint64_t work, mu_time computing,
                  mu_time waiting, mu_time now);

#endif
