#include "worker/tasks/ward.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/text.h"
#include "client/groups/frame.h"
#include "services.h"
#include "worker/tasks/spout.h"

/* With so much unsent, the member is not read, and its own writes soon block. */
#define BACKLOG_BYTES (256 * MU_KIB)

/* More than its pipes and its channel can hold. */
enum {
    LAST_READS = 64
};

#define REPORT(which, ...) \
    MU_PB(member_report, .news_case = MU_PB_MEMBER_REPORT_HAS_##which, __VA_ARGS__)

struct mu_ward {
    mu_list link;
    mu_wards *wards;
    mu_request *stream; /* NULL once it has ended */
    bool congested;
    mu_keeper keeper;
    mu_watch lifeline, channel;
    bool channel_dry;
    mu_spout output, errors;
    mu_buffer input;
    size_t unreported; /* bytes of input that have been passed on */
};

static void report(const mu_ward *ward, const mu_pb_member_report *news) {
    if (ward->stream)
        mu_rpc_worker_run_member_report(ward->stream, news);
}

static void unwatch(mu_ward *ward) {
    mu_watch_cancel(ward->wards->watcher, &ward->channel);
    mu_watch_cancel(ward->wards->watcher, &ward->output.watch);
    mu_watch_cancel(ward->wards->watcher, &ward->errors.watch);
}

static void destroy(mu_ward *ward) {
    unwatch(ward);
    mu_watch_cancel(ward->wards->watcher, &ward->lifeline);
    mu_spout_flush(&ward->output);
    mu_spout_flush(&ward->errors);
    mu_fd_drop(&ward->output.watch.fd);
    mu_fd_drop(&ward->errors.watch.fd);
    mu_fd_drop(&ward->channel.fd);
    mu_fd_drop(&ward->lifeline.fd);
    mu_buffer_clear(&ward->input);
    mu_list_remove(&ward->link);
    free(ward);
}

MU_DEFINE_DROP(mu_ward, destroy);

/* The ward stays until its keeper has gone. */
static void abandon(mu_ward *ward, mu_status reason) {
    if (ward->stream)
        mu_request_fail(MU_TAKE(ward->stream), reason);
    unwatch(ward);
    shutdown(ward->lifeline.fd, SHUT_WR);
}

static void on_stream_ended(void *ward, mu_request *stream) {
    (void)stream;
    abandon(ward, MU_ERROR(MU_CANCELLED, "the coordinator has let go of the member"));
}

static mu_status want(const mu_ward *ward, mu_watch *watch, unsigned wanted) {
    if (wanted)
        return mu_watch_set(ward->wards->watcher, watch, wanted);
    mu_watch_cancel(ward->wards->watcher, watch);
    return MU_OK;
}

static mu_status choose_watches(mu_ward *ward) {
    unsigned reading = ward->keeper.member && !ward->congested ? MU_READABLE : 0;
    MU_TRY(want(ward, &ward->output.watch, ward->output.dry ? 0 : reading));
    MU_TRY(want(ward, &ward->errors.watch, ward->errors.dry ? 0 : reading));
    return want(ward, &ward->channel,
                (ward->channel_dry ? 0 : reading) | (ward->input.size ? MU_WRITABLE : 0));
}

static void on_caught_up(void *context, mu_request *stream);

/* After any event. */
static void settle(mu_ward *ward) {
    if (!ward->stream)
        return;
    if (!ward->congested && mu_request_backlog(ward->stream) >= BACKLOG_BYTES) {
        ward->congested = true;
        mu_request_when_sent(ward->stream, on_caught_up, ward);
    }
    mu_status status = choose_watches(ward);
    if (mu_failed(status))
        abandon(ward, status);
}

static void on_caught_up(void *context, mu_request *stream) {
    mu_ward *ward = context;
    ward->congested = false;
    mu_request_watch(stream, on_stream_ended, ward);
    settle(ward);
}

static void emit_output(mu_spout *spout, uint8_t *bytes, size_t size) {
    report(MU_OWNER(spout, mu_ward, output), &REPORT(OUTPUT, .output = {size, bytes}));
}

static void emit_errors(mu_spout *spout, uint8_t *bytes, size_t size) {
    report(MU_OWNER(spout, mu_ward, errors), &REPORT(ERRORS, .errors = {size, bytes}));
}

static void on_output(mu_watch *watch) {
    mu_ward *ward = MU_OWNER(watch, mu_ward, output.watch);
    mu_spout_read(&ward->output);
    settle(ward);
}

static void on_errors(mu_watch *watch) {
    mu_ward *ward = MU_OWNER(watch, mu_ward, errors.watch);
    mu_spout_read(&ward->errors);
    settle(ward);
}

/* Returns whether there was anything. What a call printed goes ahead of its result. */
static bool read_channel(mu_ward *ward) {
    uint8_t bytes[MU_INPUT_CHUNK];
    ssize_t size = ward->channel_dry ? 0 : recv(ward->channel.fd, bytes, sizeof bytes, 0);
    ward->channel_dry = size == 0 || (size < 0 && errno != EAGAIN);
    if (size <= 0)
        return false;
    mu_spout_read(&ward->output);
    mu_spout_read(&ward->errors);
    mu_spout_flush(&ward->output);
    mu_spout_flush(&ward->errors);
    report(ward, &REPORT(CHANNEL, .channel = {(size_t)size, bytes}));
    return true;
}

/* Returns how much has gone, which is all if the member has closed its channel. */
static size_t write_channel(mu_ward *ward, const uint8_t *bytes, size_t size) {
    ssize_t sent = send(ward->channel.fd, bytes, size, MSG_NOSIGNAL);
    size_t gone = sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : size;
    ward->unreported += gone;
    if (ward->unreported >= MU_INPUT_WINDOW / 4) {
        report(ward, &REPORT(TAKEN, .taken = (uint32_t)ward->unreported));
        ward->unreported = 0;
    }
    return gone;
}

static void on_channel(mu_watch *watch) {
    mu_ward *ward = MU_OWNER(watch, mu_ward, channel);
    mu_buffer *input = &ward->input;
    if (input->size > 0)
        mu_buffer_consume(input, write_channel(ward, mu_buffer_data(input), input->size));
    if (watch->wanted & MU_READABLE)
        read_channel(ward);
    settle(ward);
}

mu_status mu_ward_feed(mu_ward *ward, ProtobufCBinaryData input) {
    if (ward->input.size + input.len > MU_INPUT_WINDOW)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "the input is too far ahead of the member");
    size_t gone = ward->input.size ? 0 : write_channel(ward, input.data, input.len);
    if (gone < input.len)
        MU_TRY(mu_buffer_append(&ward->input, input.data + gone, input.len - gone));
    settle(ward);
    return MU_OK;
}

void mu_ward_signal(mu_ward *ward, uint32_t number) {
    send(ward->lifeline.fd, &(uint8_t){(uint8_t)number}, 1, MSG_NOSIGNAL);
}

static void conclude(mu_ward *ward) {
    char how[sizeof(mu_status)];
    int32_t exit_status = mu_keeper_verdict(&ward->keeper, how, sizeof how);
    mu_log_write(&ward->wards->log, MU_LOG_INFO, "the member with pid %d %s", ward->keeper.member,
                 how);
    for (int i = 0; i < LAST_READS && ward->stream; i++)
        if (!mu_spout_read(&ward->output) && !mu_spout_read(&ward->errors) && !read_channel(ward))
            break;
    mu_spout_flush(&ward->output);
    mu_spout_flush(&ward->errors);
    mu_pb_member_end end = MU_PB(member_end, .exit_status = exit_status, .message = how);
    if (ward->stream)
        mu_rpc_worker_run_member_reply(MU_TAKE(ward->stream), &REPORT(END, .end = &end));
    destroy(ward);
}

static void on_lifeline(mu_watch *watch) {
    mu_ward *ward = MU_OWNER(watch, mu_ward, lifeline);
    bool had_started = ward->keeper.member;
    bool alive = mu_keeper_listen(&ward->keeper, watch->fd);
    if (!had_started && ward->keeper.member)
        report(ward, &REPORT(STARTED, .started = (uint32_t)ward->keeper.member));
    if (alive)
        settle(ward);
    else
        conclude(ward);
}

mu_status mu_ward_start(mu_wards *wards, mu_request *stream, const mu_pb_program *program,
                        mu_ward **out) {
    MU_SCOPED(mu_ward_drop) mu_ward *ward = NULL;
    MU_TRY(MU_NEW(ward));
    mu_keeper keeper = {0};
    mu_keeper_ends ends;
    mu_status started = mu_keeper_start(wards->keeper, wards->user, program, &keeper, &ends);
    *ward = (mu_ward){
        .wards = wards,
        .keeper = keeper,
        .lifeline = {.fd = ends.lifeline, .ready = on_lifeline},
        .channel = {.fd = ends.channel, .ready = on_channel},
        .output = {{.fd = ends.output, .ready = on_output}, wards->engine, .emit = emit_output},
        .errors = {{.fd = ends.errors, .ready = on_errors}, wards->engine, .emit = emit_errors},
    };
    MU_TRY(started);
    MU_TRY(mu_watch_set(wards->watcher, &ward->lifeline, MU_READABLE));
    ward->stream = stream;
    mu_request_watch(stream, on_stream_ended, ward);
    mu_list_append(&wards->all, &ward->link);
    *out = MU_TAKE(ward);
    return MU_OK;
}

void mu_wards_end(mu_wards *wards, mu_status reason, mu_time deadline) {
    MU_LIST_EACH (at, &wards->all)
        abandon(MU_OWNER(at, mu_ward, link), reason);
    while (!mu_list_is_empty(&wards->all) && mu_now() < deadline)
        mu_engine_step(wards->engine, deadline);
    MU_LIST_EACH (at, &wards->all)
        destroy(MU_OWNER(at, mu_ward, link));
}
