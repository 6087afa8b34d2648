#include "world/wards.h"

#include <signal.h>

#include "base/text.h"
#include "services.h"
#include "worker/tasks/ward.h"
#include "world/kernel.h"

enum {
    MAX_MEMBERS = 4096,
    DEAF_ODDS = 4
};

struct mu_ward {
    mu_list link;
    const sim_process *worker;
    mu_request *stream; /* NULL once it has ended */
    char command[32];
    bool deaf; /* to all but SIGKILL */
};

static mu_ward members[MAX_MEMBERS];
static uint32_t member_count;

const char *sim_member_command(uint32_t pid) {
    return pid >= 1 && pid <= member_count ? members[pid - 1].command : NULL;
}

size_t sim_members_started(const char *command) {
    size_t count = 0;
    for (size_t i = 0; i < member_count; i++)
        count += mu_text_equal(members[i].command, command);
    return count;
}

size_t sim_members_running(void) {
    size_t count = 0;
    for (size_t i = 0; i < member_count; i++)
        count += members[i].stream && !members[i].worker->dead;
    return count;
}

static void abandon(mu_ward *ward, mu_status reason) {
    mu_list_remove(&ward->link);
    mu_request_fail(MU_TAKE(ward->stream), reason);
}

static void on_stream_ended(void *ward, mu_request *stream) {
    abandon(ward, MU_ERROR(MU_CANCELLED, "the coordinator has let go of the member"));
}

/* There are no descriptors to watch. */
STAND_IN(mu_status, mu_engine_watcher, mu_engine *engine, mu_watcher **out) {
    *out = (mu_watcher *)engine;
    return MU_OK;
}

STAND_IN(mu_status, mu_ward_start, mu_wards *wards, mu_request *stream,
         const mu_pb_program *program, mu_ward **out) {
    SIM_CHECK(member_count < MAX_MEMBERS, "too many members have been started");
    mu_ward *ward = *out = &members[member_count++];
    *ward =
        (mu_ward){.worker = sim_current_process(), .stream = stream, .deaf = sim_one_in(DEAF_ODDS)};
    mu_text_append(ward->command, sizeof ward->command, "%.*s", (int)program->arguments[0].len,
                   (const char *)program->arguments[0].data);
    mu_list_append(&wards->all, &ward->link);
    mu_request_watch(stream, on_stream_ended, ward);
    mu_rpc_worker_run_member_report(stream, &MU_PB(member_report,
                                                   .news_case = MU_PB_MEMBER_REPORT_HAS_STARTED,
                                                   .started = member_count));
    return MU_OK;
}

STAND_IN(void, mu_ward_signal, mu_ward *ward, uint32_t number) {
    if (!ward->stream || (ward->deaf && number != SIGKILL))
        return;
    mu_pb_member_end end =
        MU_PB(member_end, .exit_status = 128 + (int32_t)number, .message = "was killed");
    mu_list_remove(&ward->link);
    mu_rpc_worker_run_member_reply(
        MU_TAKE(ward->stream),
        &MU_PB(member_report, .news_case = MU_PB_MEMBER_REPORT_HAS_END, .end = &end));
}

STAND_IN(void, mu_wards_end, mu_wards *wards, mu_status reason, mu_time deadline) {
    MU_LIST_EACH (at, &wards->all)
        abandon(MU_OWNER(at, mu_ward, link), reason);
}
