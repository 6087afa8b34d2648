/* An owner's side of one member's channel: frames that wait for room, and calls that wait for their
 * answers. No I/O. */
#ifndef MU_CLIENT_GROUPS_MAILBOX_H
#define MU_CLIENT_GROUPS_MAILBOX_H

#include <stdatomic.h>

#include <muster/group.h>

#include "base/blob.h"
#include "base/clock.h"
#include "base/list.h"
#include "client/groups/frame.h"

struct mu_future {
    mu_list link;
    mu_group *group;
    bool released;
    atomic_bool done; /* from then on it is its holder's alone */
    mu_status outcome;
    mu_result result;
};

typedef struct mu_mailbox {
    mu_pb_group_member *member;
    uint32_t rank;
    bool leaving;        /* its end is no failure */
    mu_status end;       /* a failure once it takes no more calls */
    int32_t exit_status; /* 0 unless it has failed */
    mu_time ended;

    mu_list letters;
    size_t offset;     /* in the first */
    size_t untaken;    /* bytes that were sent */
    size_t unanswered; /* calls that were sent whole */

    mu_list futures;
    uint8_t header[MU_FRAME_HEADER_BYTES];
    uint8_t *body;
    size_t received; /* of the frame that is coming, with its header */
} mu_mailbox;

MU_MUST_USE mu_status mu_mailbox_create(const mu_pb_group_member *member, mu_mailbox **out);

/* Close it first, if it has had calls. */
void mu_mailbox_destroy(mu_mailbox *box);
MU_DEFINE_DROP(mu_mailbox, mu_mailbox_destroy);

/* Fails its calls, and later ones, with `reason`. Only the first time counts. */
void mu_mailbox_close(mu_mailbox *box, mu_status reason);

/* Shares `frames`. `future` is NULL unless they are one call; any failure goes to it. */
MU_MUST_USE mu_status mu_mailbox_post(mu_mailbox *box, mu_blob *frames, mu_future *future);

/* Takes in the next bytes of the channel. */
void mu_mailbox_receive(mu_mailbox *box, ProtobufCBinaryData bytes);

typedef mu_status (*mu_input_sender)(void *context, mu_pb_member_input *input);

/* Sends all that there is room for. Members that are at the same bytes share one message, and wait
 * for each other to keep it so; but none waits for one that is busy with an earlier call. */
MU_MUST_USE mu_status mu_mailboxes_send(mu_mailbox *const *boxes, size_t count,
                                        mu_input_sender send, void *context);

#endif
