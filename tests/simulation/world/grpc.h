/* As much of gRPC's C core as common/rpc uses, on the simulated network. It has no flow control,
 * and takes a caller's certificate on trust. Slices and byte buffers are gRPC's own. */
#ifndef SIM_WORLD_GRPC_H
#define SIM_WORLD_GRPC_H

#include "rpc/core.h"
#include "world/network.h"

/* Has `look` run whenever a queue's thread is between two events. */
void sim_watch_queues(void (*look)(const grpc_completion_queue *queue));

/* The latest call that any process has begun; zeroed before the first. */
typedef struct sim_call_note {
    mu_time when;
    const sim_process *caller;
    grpc_slice path;
} sim_call_note;

sim_call_note sim_last_call(void);

/* The rest is for the stand-ins themselves. */

void sim_queue_post(grpc_completion_queue *queue, void *tag, bool succeeded);

/* One end of a connection. */
typedef struct sim_link {
    sim_socket socket;
    mu_list calls;     /* that have not ended */
    char *certificate; /* the peer's; may be NULL */
    bool retired;      /* it takes no new call, and closes after its last */
} sim_link;

/* One end of a call. */
struct grpc_call {
    mu_list link, backlog;
    sim_link *connection;
    grpc_call *peer;
    bool is_client;
    grpc_completion_queue *queue;
    grpc_slice path;
    grpc_metadata_array headers;
    mu_time timeout;
    sim_alarm deadline;

    mu_list inbox;
    bool input_over, ended;
    bool answered; /* it was ended by the server's status */
    grpc_status_code code;
    grpc_slice details;

    struct {
        void *tag; /* NULL unless it is pending */
        grpc_op op;
    } reading, closing;
};

/* For the socket of a link. */
void sim_link_fail_calls(sim_socket *socket, const char *cause);

/* Makes both ends, and returns the client's. With no connection it only echoes empty batches. */
grpc_call *sim_call_create(sim_link *connection, grpc_completion_queue *queue, grpc_slice path,
                           mu_time deadline);

/* A call has reached a server. */
void sim_server_take(grpc_call *call);

mu_time sim_time_of(gpr_timespec time);
gpr_timespec sim_timespec_of(mu_time time);

#endif
