/* A group's stream to the coordinator. */
#include <unistd.h>

#include "base/lock.h"
#include "client/cluster.h"
#include "client/groups/group.h"
#include "services.h"

void mu_line_fail(mu_group *group, mu_status reason) {
    group->cut = reason;
    for (size_t i = 0; i < group->count; i++)
        mu_mailbox_close(group->boxes[i], reason);
    pthread_cond_broadcast(&group->changed);
}

static void cut(mu_group *group, mu_status reason) {
    if (group->call)
        mu_call_abandon(MU_TAKE(group->call));
    mu_line_fail(group, reason);
}

static mu_status send_input(void *call, mu_pb_member_input *input) {
    return mu_rpc_coordinator_run_group_send(call, &MU_GROUP_WISH(INPUT, .input = input));
}

static mu_status send_all(mu_group *group) {
    MU_SCOPED(mu_messages_clear) mu_messages wishes = group->wishes;
    group->wishes = (mu_messages){0};
    if (!group->call)
        return MU_OK;
    MU_TRY(mu_mailboxes_send(group->boxes, group->count, send_input, group->call));
    for (size_t i = 0; i < wishes.count; i++)
        MU_TRY(mu_rpc_coordinator_run_group_send(group->call,
                                                 ((mu_pb_group_request **)wishes.items)[i]));
    return MU_OK;
}

static void on_send(mu_task *task) {
    mu_group *group = MU_OWNER(task, mu_group, send);
    MU_LOCKED(&group->lock);
    group->send_posted = false;
    mu_status status = send_all(group);
    if (mu_failed(status))
        cut(group, status);
}

void mu_line_send(mu_group *group) {
    if (group->send_posted || mu_failed(group->cut))
        return;
    group->send_posted = true;
    mu_engine_post(group->driver.engine, &group->send);
}

mu_status mu_line_ask(mu_group *group, const mu_pb_group_request *wish) {
    MU_TRY(group->cut);
    MU_TRY(mu_messages_add(&group->wishes, &wish->base));
    mu_line_send(group);
    return MU_OK;
}

/* A member's place among the boxes, which is most likely `rank`. NULL if it has none. */
static mu_mailbox **find_place(const mu_group *group, uint32_t key, size_t rank) {
    for (size_t i = 0; i < group->count; i++) {
        mu_mailbox **place = &group->boxes[(rank + i) % group->count];
        if (*place && (*place)->member->key == key)
            return place;
    }
    return NULL;
}

/* Takes `boxes`, and drops those of the old ones that are still in their places. */
static void replace_boxes(mu_group *group, mu_mailbox **boxes, size_t count) {
    for (size_t i = 0; i < group->count; i++) {
        MU_SCOPED(mu_mailbox_drop) mu_mailbox *box = group->boxes[i];
        if (box)
            mu_mailbox_close(box, MU_ERROR(MU_CANCELLED, "rank %u has been removed", box->rank));
    }
    free(group->boxes);
    group->boxes = boxes;
    group->count = count;
    group->shown = MU_MIN(group->shown, count);
}

static mu_status take_roll(mu_group *group, const mu_pb_roll *roll) {
    size_t count = roll->n_members;
    mu_mailbox **boxes = NULL;
    MU_TRY(MU_NEW_ARRAY(boxes, count));
    mu_status status = MU_OK;
    size_t kept = 0;
    for (size_t rank = 0; rank < count; rank++) {
        mu_mailbox **place = find_place(group, roll->members[rank]->key, rank);
        mu_mailbox *box = place ? MU_TAKE(*place) : NULL;
        if (!box && !mu_failed(status))
            status = mu_mailbox_create(roll->members[rank], &box);
        if (box) {
            box->rank = (uint32_t)kept;
            boxes[kept++] = box;
        }
    }
    replace_boxes(group, boxes, kept);
    group->answered = true;
    group->answer = MU_ERROR(mu_code_from_wire(roll->error_code), "%s", roll->error_message);
    return status;
}

static void take_report(mu_group *group, const mu_pb_member_report *report) {
    mu_mailbox **place = find_place(group, report->key, report->rank);
    if (!place)
        return;
    mu_mailbox *box = *place;
    if (report->news_case == MU_PB_MEMBER_REPORT_HAS_CHANNEL) {
        mu_mailbox_receive(box, report->channel);
    } else if (report->news_case == MU_PB_MEMBER_REPORT_HAS_TAKEN) {
        box->untaken -= MU_MIN(report->taken, box->untaken);
        mu_line_send(group);
    } else if (report->news_case == MU_PB_MEMBER_REPORT_HAS_END) {
        mu_mailbox_close(box, MU_ERROR(MU_ABORTED, "%s", report->end->message));
        box->exit_status = box->leaving ? 0 : report->end->exit_status;
        box->ended = mu_now();
        mu_line_send(group); /* to those that waited for it */
    }
}

/* Without the lock, as a callback may take long. Returns whether the event was output. */
static bool tell_caller(mu_group *group, const mu_pb_group_event *event) {
    const mu_group_options *options = &group->options;
    if (event->news_case == MU_PB_GROUP_EVENT_HAS_SHORTFALL && options->waiting)
        options->waiting(options->context, event->shortfall);
    if (event->news_case != MU_PB_GROUP_EVENT_HAS_REPORT)
        return false;
    const mu_pb_member_report *report = event->report;
    bool errors = report->news_case == MU_PB_MEMBER_REPORT_HAS_ERRORS;
    if (!errors && report->news_case != MU_PB_MEMBER_REPORT_HAS_OUTPUT)
        return false;
    ProtobufCBinaryData text = errors ? report->errors : report->output;
    int fd = errors ? STDERR_FILENO : STDOUT_FILENO;
    if (options->output)
        options->output(options->context, report->rank, fd, (const char *)text.data, text.len);
    else
        mu_echo_write(&group->echo, report->rank, fd, (const char *)text.data, text.len);
    return true;
}

static void on_event(void *context, mu_status status, const mu_pb_group_event *event) {
    mu_group *group = context;
    if (event && tell_caller(group, event))
        return;
    MU_LOCKED(&group->lock);
    if (!event) {
        group->call = NULL;
        status = mu_failed(status) ? status : MU_ERROR(MU_UNAVAILABLE, "it said no more");
        if (status.code == MU_UNAVAILABLE)
            status = mu_within(status, "the group has lost the coordinator");
    } else if (mu_failed(group->cut)) {
        status = group->cut;
    } else if (event->news_case == MU_PB_GROUP_EVENT_HAS_ROLL) {
        status = take_roll(group, event->roll);
    } else if (event->news_case == MU_PB_GROUP_EVENT_HAS_REPORT) {
        take_report(group, event->report);
    }
    if (mu_failed(status))
        cut(group, status);
    pthread_cond_broadcast(&group->changed);
}

mu_status mu_line_open(mu_group *group) {
    mu_connection *connection = &group->connection;
    MU_TRY(mu_connection_open_beside(&group->cluster->connection, connection));
    MU_TRY(mu_channel_reach(connection->channel, mu_connection_deadline(connection)));
    MU_TRY(mu_rpc_coordinator_run_group_start(connection->channel, MU_NEVER, on_event, group,
                                              &group->call));
    MU_TRY(mu_rpc_coordinator_run_group_send(
        group->call, &MU_GROUP_WISH(SETTINGS, .settings = group->settings)));
    MU_LOCKED(&group->lock);
    group->driver = (mu_driver){.engine = connection->engine};
    group->send = (mu_task){.run = on_send};
    group->send_posted = false;
    group->cut = MU_OK;
    return mu_driver_start(&group->driver, "muster-group");
}

static void forget_members(mu_group *group) {
    MU_LOCKED(&group->lock);
    cut(group, MU_GROUP_SHUT_DOWN);
    replace_boxes(group, NULL, 0);
    group->started = false;
    mu_messages_clear(&group->wishes);
}

void mu_line_close(mu_group *group) {
    mu_driver_stop(&group->driver);
    forget_members(group);
    mu_connection_close(&group->connection);
    mu_echo_finish(&group->echo);
}

bool mu_group_await_change(mu_group *group, mu_time deadline) {
    struct timespec until = {deadline / MU_SECOND, deadline % MU_SECOND};
    return pthread_cond_clockwait(&group->changed, &group->lock, CLOCK_MONOTONIC, &until) == 0;
}

/* The coordinator bounds each change, and pings bound its silence. */
mu_status mu_line_change(mu_group *group, const mu_pb_group_request *wish) {
    MU_LOCKED(&group->lock);
    group->answered = false;
    MU_TRY(mu_line_ask(group, wish));
    while (!group->answered && !mu_failed(group->cut))
        mu_group_await_change(group, MU_NEVER);
    return mu_failed(group->cut) ? group->cut : group->answer;
}
