/* What is behind a mu_group: group.c starts and changes it, calls.c runs functions on it, and
 * line.c has the stream to the coordinator, on a thread of its own. */
#ifndef MU_CLIENT_GROUPS_GROUP_H
#define MU_CLIENT_GROUPS_GROUP_H

#include "client/connection.h"
#include "client/groups/echo.h"
#include "client/groups/mailbox.h"
#include "client/groups/resources.h"
#include "rpc/call.h"
#include "rpc/control.h"
#include "rpc/driver.h"

struct mu_group {
    mu_cluster *cluster;
    mu_group_options options; /* what they point to may be gone, but for the callbacks */
    mu_pb_group_settings *settings;
    mu_resources resources;
    mu_resource resource_list[MU_MAX_RESOURCES];
    mu_blob *shipment; /* the frames of the shipped folder, or NULL */

    pthread_mutex_t changing; /* held through a change of members; guards what follows */
    uint32_t starts;
    mu_connection connection;
    mu_driver driver;

    mu_call *call; /* these two are the thread's */
    mu_echo echo;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    bool started;
    mu_status cut; /* why the stream has ended, if it has */
    mu_messages wishes;
    mu_task send;
    bool send_posted;
    bool answered; /* the change in hand */
    mu_status answer;
    mu_mailbox **boxes; /* by rank */
    size_t count;
    size_t shown; /* how many of them callers see: newcomers are not ready at once */
};

#define MU_GROUP_WISH(which, ...) \
    MU_PB(group_request, .wish_case = MU_PB_GROUP_REQUEST_HAS_##which, __VA_ARGS__)

/* These three need `changing`, and not the lock. Close the line after a failure to open it too. */
MU_MUST_USE mu_status mu_line_open(mu_group *group);
void mu_line_close(mu_group *group);
MU_MUST_USE mu_status mu_line_change(mu_group *group, const mu_pb_group_request *wish);

/* The rest need the lock. These two have the thread send a request, or what is in the mailboxes. */
MU_MUST_USE mu_status mu_line_ask(mu_group *group, const mu_pb_group_request *wish);
void mu_line_send(mu_group *group);

/* Ends every wait, and every call. The stream itself ends as the line is closed. */
void mu_line_fail(mu_group *group, mu_status reason);

#define MU_GROUP_SHUT_DOWN MU_ERROR(MU_CANCELLED, "the group has been shut down")

/* Fails unless it is started, and its stream lasts. */
MU_MUST_USE mu_status mu_group_check_running(const mu_group *group);
MU_MUST_USE mu_status mu_group_check_index(const mu_group *group, size_t index);

/* Waits for any change. Returns false if `deadline` comes first. */
bool mu_group_await_change(mu_group *group, mu_time deadline);

/* Without the lock: has the members from rank `first` on load the library. */
MU_MUST_USE mu_status mu_group_load_library(mu_group *group, size_t first);

#endif
