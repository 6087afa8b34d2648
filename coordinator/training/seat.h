/* A trainer's place in a run, for the services that speak to trainers. All of this is for the bulk
 * thread. No function here calls back into the seat that it is given before it returns. */
#ifndef MU_COORDINATOR_TRAINING_SEAT_H
#define MU_COORDINATOR_TRAINING_SEAT_H

#include <muster/training.h>

#include "coordinator/training/push.h"
#include "rpc/runner.h"
#include "tensor/parts.h"
#include "trust/identity.h"

/* Lives inside its owner. Zero it, then set the first four. */
typedef struct mu_seat {
    /* Answers mu_seat_ask. Both are borrowed, and `weights` is NULL with `send_weights`. */
    void (*assign)(struct mu_seat *seat, const mu_pb_assignment *assignment,
                   const mu_parts *weights);
    /* The run has taken the seat away, and will not touch it again. */
    void (*end)(struct mu_seat *seat, mu_status reason);
    bool unnamed;   /* it can give weights, though it names no tensors */
    bool heartless; /* it sends no heartbeats, and is alive for as long as it is seated */

    mu_run *run; /* NULL unless it is seated */
    mu_list link;
    struct mu_trainer_entry *trainer;
    mu_layout offered;
    uint64_t lineage; /* the last that it knows the layout of */
    bool asking;
    uint64_t reading; /* 1 + the step whose weights are still on their way to it, or 0 */
} mu_seat;

/* `caller` is zeroed for a trainer with no identity. */
MU_MUST_USE mu_status mu_seat_take(mu_seat *seat, mu_run *run, const mu_identity *caller,
                                   const mu_pb_join_run_request *wish);

/* Its trainer has disconnected. `end` does not run. Does nothing to a seat that is not taken. */
void mu_seat_leave(mu_seat *seat);

/* `assign` runs once the run wants something of this trainer, or is finished. */
void mu_seat_ask(mu_seat *seat);

/* Counts bytes of tensors, and takes them as a sign of life. */
void mu_seat_note_traffic(mu_seat *seat, uint64_t received, uint64_t sent);

/* Records and logs that what the trainer sent is refused, and returns `cause` with its name. */
MU_MUST_USE mu_status mu_seat_refuse(mu_seat *seat, mu_status cause);

/* The failures of the next four have been through mu_seat_refuse. */

/* After `send_weights`: takes both, on success only. Each part passed mu_weights_check_part. */
MU_MUST_USE mu_status mu_seat_give_weights(mu_seat *seat, mu_layout *layout, mu_parts *weights);

/* Checks a header, and makes the push for its parts, to be added on the run's intake. */
MU_MUST_USE mu_status mu_seat_open_push(mu_seat *seat, const mu_pb_push_header *header,
                                        mu_push **out);

/* Checks the header again, and counts a whole push. Takes it either way. */
MU_MUST_USE mu_status mu_seat_count_push(mu_seat *seat, uint64_t id,
                                         const mu_pb_push_header *header, mu_push *push);

/* The report's own `seat` is ignored. */
MU_MUST_USE mu_status mu_seat_report_evaluation(mu_seat *seat,
                                                const mu_pb_report_evaluation_request *report);

/* These three do not change once they are set, and may be read from any thread. The layout is NULL
 * until the run has weights. A run lasts until its intake has no chore, even once it is deleted. */
const mu_run_settings *mu_run_get_settings(const mu_run *run);
const mu_layout *mu_run_layout(const mu_run *run);
mu_runner *mu_run_intake(const mu_run *run);

#endif
