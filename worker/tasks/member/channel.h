/* A member's end of its channel. Each of these blocks, and UNAVAILABLE means that the worker has
 * hung up. */
#ifndef MU_WORKER_TASKS_MEMBER_CHANNEL_H
#define MU_WORKER_TASKS_MEMBER_CHANNEL_H

#include "client/groups/frame.h"

MU_MUST_USE mu_status mu_frame_receive_header(int channel, mu_frame_header *out);

/* A zero byte follows the body. The caller frees `*out`, after a failure too. */
MU_MUST_USE mu_status mu_frame_receive_body(int channel, mu_frame_header header, uint8_t **out);

/* In place of that: the next `size` bytes of the body. */
MU_MUST_USE mu_status mu_frame_receive_part(int channel, uint8_t *out, size_t size);

MU_MUST_USE mu_status mu_frame_send(int channel, mu_pb_frame_kind kind, const void *body,
                                    size_t size);

#endif
