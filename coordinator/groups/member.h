/* One member of a group, and the stream to its worker that its life hangs on. */
#ifndef MU_COORDINATOR_GROUPS_MEMBER_H
#define MU_COORDINATOR_GROUPS_MEMBER_H

#include "base/machine.h"
#include "coordinator/groups/group.h"
#include "rpc/call.h"

typedef enum mu_member_state {
    MU_MEMBER_DIALLING,
    MU_MEMBER_READY,
    MU_MEMBER_STARTING,
    MU_MEMBER_RUNNING,
    MU_MEMBER_ENDED,
} mu_member_state;

/* Each change of its state asks for a review. */
typedef struct mu_hosted_member {
    mu_pb_group_member info; /* points into what follows */
    char node_id[MU_ID_SIZE];
    mu_address address;
    mu_host_name host_name;
    mu_strings gpu_ids;

    mu_hosted_group *group;
    uint32_t rank;
    bool listed;         /* the owner knows of it; until then its reports are held back */
    bool dismissed;      /* it is to leave the roll */
    mu_claim_slot *slot; /* NULL once it has ended */
    mu_member_state state;
    mu_status end; /* a failure, once it has ended in any way */
    uint32_t free_port;

    mu_channel *channel;
    mu_call *call;
    bool redialled;
    size_t untaken; /* bytes of input */
    mu_timer timer;
} mu_hosted_member;

static inline mu_hosted_member *mu_hosted_member_at(const mu_hosted_group *group, size_t rank) {
    return MU_OWNER(group->roll[rank], mu_hosted_member, info);
}

/* Takes `slot`, even if it fails, and dials its worker. */
MU_MUST_USE mu_status mu_hosted_member_create(mu_hosted_group *group, mu_claim_slot *slot,
                                              mu_hosted_member **out);

/* If it has not ended, its worker kills it. */
void mu_hosted_member_destroy(mu_hosted_member *member);

/* Once it is ready. */
MU_MUST_USE mu_status mu_hosted_member_launch(mu_hosted_member *member, mu_pb_launch *launch);

/* Does nothing unless it is running. Fails if the owner oversteps the window. */
MU_MUST_USE mu_status mu_hosted_member_feed(mu_hosted_member *member, ProtobufCBinaryData input);

/* Does nothing unless it is starting or running. */
void mu_hosted_member_signal(mu_hosted_member *member, uint32_t number);

/* Kills it after `patience`. It ends by a deadline, even if its worker does not answer. */
void mu_hosted_member_dismiss(mu_hosted_member *member, mu_time patience);

/* Lets its reports come again. */
void mu_hosted_member_resume(mu_hosted_member *member);

/* Ends it if its slot has been lost. */
void mu_hosted_member_review(mu_hosted_member *member);

#endif
