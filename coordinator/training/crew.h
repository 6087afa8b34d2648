/* The trainers of one run: who they are, their shards and their batches. No I/O and no clock. */
#ifndef MU_COORDINATOR_TRAINING_CREW_H
#define MU_COORDINATOR_TRAINING_CREW_H

#include "coordinator/training/settings.h"

enum {
    MU_BEATS_PER_TIMEOUT = 5,
    /* A trainer resends only its latest push, so this is ample. */
    MU_REMEMBERED_PUSHES = 32,
    MU_REMEMBERED_CLIENTS = 8
};

typedef struct mu_trainer_entry {
    uint64_t id;
    uint64_t client, former_clients[MU_REMEMBERED_CLIENTS]; /* its processes, the latest first */
    bool has_called; /* since it joined with `client`, which a dead process cannot do */
    char identity[MU_ID_SIZE], name[MU_NAME_SIZE];
    mu_pb_trainer_profile profile;

    mu_trainer_state state; /* never PAUSED */
    bool paused;
    bool heartless;
    uint32_t shard, batch_size, accumulation;
    mu_time heard, given_weights;
    mu_time changed;          /* when it last joined or went */
    mu_time connected_before; /* in all, until then */

    uint64_t pushes, counted_ids[MU_REMEMBERED_PUSHES];
    uint64_t local_step, refusals, bytes_received, bytes_sent;
    uint64_t evaluated; /* 1 + the last step that it reported on, or 0 */
    double last_loss, samples_per_second;
    mu_status last_refusal;
    struct mu_seat *seat; /* the owner's, while it is connected */
} mu_trainer_entry;

/* Zero it, then set the settings, which are borrowed. */
typedef struct mu_crew {
    const mu_run_settings *settings;
    mu_trainer_entry **trainers; /* in the order of first joining */
    size_t count, capacity;
    uint64_t last_id;
} mu_crew;

void mu_crew_clear(mu_crew *crew);

static inline bool mu_trainer_is_connected(const mu_trainer_entry *trainer) {
    return trainer->state == MU_TRAINER_PENDING || trainer->state == MU_TRAINER_ACTIVE;
}

/* Whether rounds wait for it. */
static inline bool mu_trainer_is_working(const mu_trainer_entry *trainer) {
    return trainer->state == MU_TRAINER_ACTIVE && !trainer->paused;
}

uint32_t mu_crew_count(const mu_crew *crew, bool (*matches)(const mu_trainer_entry *trainer));

/* More than any connected trainer's shard. */
uint32_t mu_crew_shards(const mu_crew *crew);

/* NULL if it has never joined, or has been forgotten. */
mu_trainer_entry *mu_crew_find(const mu_crew *crew, const char *identity, const char *name);

/* Admits a trainer, new or returning. One that was still connected keeps its `seat`, for the
 * owner to replace. A failure changes nothing. */
MU_MUST_USE mu_status mu_crew_join(mu_crew *crew, const mu_identity *caller,
                                   const mu_pb_join_run_request *wish, mu_time now,
                                   mu_trainer_entry **out);

/* It has made a call from its seat. */
void mu_trainer_hear(mu_trainer_entry *trainer, mu_time now);

/* `state` is DEAD or DISCONNECTED. Its shard is free at once. */
void mu_trainer_depart(mu_trainer_entry *trainer, mu_trainer_state state, mu_time now);

/* When it will have been silent for too long; MU_NEVER if that cannot happen. */
mu_time mu_crew_death_of(const mu_crew *crew, const mu_trainer_entry *trainer);

/* The coordinator should have woken at `due`. If it has itself been stopped or starved since, the
 * silence that it finds is not the trainers' fault. */
void mu_crew_wake(mu_crew *crew, mu_time due, mu_time now);

bool mu_trainer_has_pushed(const mu_trainer_entry *trainer, uint64_t id);
void mu_trainer_count_push(mu_trainer_entry *trainer, uint64_t id, const mu_pb_push_header *header,
                           mu_time now);

/* Takes its speed from a push, as counting one does. */
void mu_trainer_measure(mu_trainer_entry *trainer, const mu_pb_push_header *header, mu_time now);

/* Gives each connected trainer a batch size that suits its memory, and as many batches to a push as
 * it computes while the slowest computes one. */
void mu_crew_plan_batches(mu_crew *crew);

#endif
