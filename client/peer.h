/* What a router knows of one worker: its links, its pace, and whether it is in trouble. */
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

/* The arguments are as for mu_link_create. */
MU_MUST_USE mu_status mu_peer_create(mu_engine *engine, const mu_credentials *credentials,
                                     const mu_channel *model, const char *worker_id, mu_peer **out);

/* No leg may be waiting. */
void mu_peer_destroy(mu_peer *peer);
MU_DEFINE_DROP(mu_peer, mu_peer_destroy);

/* One that has not been heard since its trouble is doubtful, and is probed now and then. What was
 * measured fades, so that one which was slow gets another chance. */
mu_outlook mu_peer_foresee(mu_peer *peer, const mu_pb_share *share, mu_traffic traffic,
                           mu_time now);

/* `work` took `computing` on the worker, and `waiting` besides. */
void mu_peer_note(mu_peer *peer, mu_traffic traffic, uint64_t work, mu_time computing,
                  mu_time waiting, mu_time now);

#endif
