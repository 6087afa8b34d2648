#include "client/peer.h"

#include "base/text.h"

#define RETRY_INTERVAL (100 * MU_MILLISECOND)
#define PROBE_INTERVAL (250 * MU_MILLISECOND)
#define MEMORY (2 * MU_SECOND)

/* For a worker that does not say. */
#define USUAL_SPEED 1e10

/* Of the latest call, in a running mean. */
#define WEIGHT 0.2

/* With more calls than this the interval grows, so that tries never take the whole thread. */
enum {
    TRIES_PER_INTERVAL = 1024
};

static void destroy_peer(mu_peer *peer) {
    mu_list_remove(&peer->link);
    for (size_t i = 0; i < MU_TRAFFICS && peer->links[i]; i++)
        mu_link_destroy(peer->links[i]);
    free(peer);
}

MU_DEFINE_DROP(mu_peer, destroy_peer);

mu_peer *mu_peers_find(const mu_peers *peers, const char *worker_id) {
    MU_LIST_EACH (at, &peers->list)
        if (mu_text_equal(mu_peer_id(MU_OWNER(at, mu_peer, link)), worker_id))
            return MU_OWNER(at, mu_peer, link);
    return NULL;
}

mu_status mu_peers_provide(mu_peers *peers, const char *worker_id, mu_peer **out) {
    if ((*out = mu_peers_find(peers, worker_id)))
        return MU_OK;
    MU_SCOPED(mu_peer_drop) mu_peer *peer = NULL;
    MU_TRY(MU_NEW(peer));
    for (size_t i = 0; i < MU_TRAFFICS; i++)
        MU_TRY(mu_link_create(peers->engine, peers->credentials, peers->model, worker_id,
                              &peer->links[i]));
    mu_list_append(&peers->list, &peer->link);
    *out = MU_TAKE(peer);
    return MU_OK;
}

void mu_peers_clear(mu_peers *peers) {
    MU_LIST_EACH (at, &peers->list)
        destroy_peer(MU_OWNER(at, mu_peer, link));
}

mu_time mu_peers_retry_interval(const mu_peers *peers) {
    return RETRY_INTERVAL * (mu_time)(1 + peers->calls / TRIES_PER_INTERVAL);
}

static bool is_fresh(const mu_record *record, mu_time now) {
    return record->taken && now - record->taken < MEMORY;
}

mu_outlook mu_peer_foresee(mu_peer *peer, const mu_pb_share *share, mu_traffic traffic,
                           mu_time now) {
    mu_time heard = MU_MAX(mu_link_heard(peer->links[MU_TRAFFIC_SMALL]),
                           mu_link_heard(peer->links[MU_TRAFFIC_LARGE]));
    mu_outlook outlook = {peer->troubled > heard ? MU_STANDING_DOUBTFUL : MU_STANDING_GOOD, 0,
                          1 / (share->speed ? (double)share->speed : USUAL_SPEED)};
    if (outlook.standing == MU_STANDING_DOUBTFUL && now - peer->probed >= PROBE_INTERVAL) {
        peer->probed = now;
        mu_link_probe(peer->links[MU_TRAFFIC_SMALL], share->address);
    }
    const mu_record *record = &peer->records[traffic];
    if (is_fresh(record, now)) {
        outlook.delay = record->delay;
        outlook.pace = record->pace;
    }
    outlook.delay += outlook.pace * (double)record->backlog;
    return outlook;
}

void mu_peer_note(mu_peer *peer, mu_traffic traffic, uint64_t work, mu_time computing,
                  mu_time waiting, mu_time now) {
    mu_record *record = &peer->records[traffic];
    double weight = is_fresh(record, now) ? WEIGHT : 1;
    record->delay += weight * (mu_seconds(waiting) - record->delay);
    record->pace += weight * (mu_seconds(computing) / (double)MU_MAX(work, 1) - record->pace);
    record->taken = now;
}
