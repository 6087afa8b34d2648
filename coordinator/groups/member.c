#include "coordinator/groups/member.h"

#include <signal.h>

#include "base/text.h"
#include "client/groups/frame.h"
#include "services.h"

/* For a worker to greet, to start a member, or to be rid of one. */
#define WORKER_TIMEOUT (20 * MU_SECOND)

#define ORDER(which, ...) \
    MU_PB(member_order, .order_case = MU_PB_MEMBER_ORDER_HAS_##which, __VA_ARGS__)

static void after(mu_hosted_member *member, mu_time span, void (*step)(mu_timer *timer)) {
    member->timer.fire = step;
    mu_timer_set(member->group->groups->engine, &member->timer, mu_now() + span);
}

static void enter(mu_hosted_member *member, mu_member_state state) {
    member->state = state;
    mu_timer_cancel(&member->timer);
    mu_groups_review_by(member->group->groups, 0);
}

static void let_go(mu_hosted_member *member) {
    enter(member, MU_MEMBER_ENDED);
    member->info.ended = true;
    member->call = NULL;
    mu_channel_drop(&member->channel);
    if (member->slot)
        mu_claim_give_back(member->group->claim, MU_TAKE(member->slot));
}

void mu_hosted_member_destroy(mu_hosted_member *member) {
    let_go(member);
    mu_strings_clear(&member->gpu_ids);
    free(member);
}

MU_DEFINE_DROP(mu_hosted_member, mu_hosted_member_destroy);

static bool tell_owner(const mu_hosted_member *member, mu_pb_member_report report) {
    report.key = member->info.key;
    report.rank = member->rank;
    return !member->listed || mu_hosted_group_tell(member->group, &report);
}

static void end(mu_hosted_member *member, mu_code code, int32_t exit_status, const char *how) {
    const mu_hosted_group *group = member->group;
    char process[32] = "";
    if (member->info.pid)
        mu_text_append(process, sizeof process, "pid %u ", member->info.pid);
    member->end = MU_ERROR(code, "rank %u (%son %s, worker %s) %s", member->rank, process,
                           member->host_name.text, member->node_id, how);
    mu_log_write(&group->groups->log,
                 exit_status && !member->dismissed ? MU_LOG_INFO : MU_LOG_DEBUG, "group %s: %s",
                 group->id, member->end.message);
    let_go(member);
    mu_pb_member_end last =
        MU_PB(member_end, .exit_status = exit_status, .message = member->end.message);
    tell_owner(member,
               MU_PB(member_report, .news_case = MU_PB_MEMBER_REPORT_HAS_END, .end = &last));
}

static void lose(mu_hosted_member *member, mu_status cause) {
    const mu_groups *groups = member->group->groups;
    /* Or a group that starts again at once would choose the dead worker. */
    if (cause.code == MU_UNAVAILABLE && member->slot->node)
        member->slot->node->shunned_until = mu_now() + groups->heartbeat_timeout + 2 * MU_SECOND;
    end(member, cause.code, -1,
        mu_within(cause, member->info.pid ? "was lost" : "could not start").message);
}

void mu_hosted_member_review(mu_hosted_member *member) {
    if (member->slot && !member->slot->node)
        lose(member, MU_ERROR(MU_UNAVAILABLE, "its worker has left the cluster, or fallen silent"));
}

static void on_overdue(mu_timer *timer) {
    lose(MU_OWNER(timer, mu_hosted_member, timer),
         MU_ERROR(MU_DEADLINE_EXCEEDED, "its worker did not answer within %g s",
                  mu_seconds(WORKER_TIMEOUT)));
}

static mu_status dial(mu_hosted_member *member);

static void on_broken(mu_hosted_member *member, mu_status status) {
    member->call = NULL;
    /* As channel.h asks. Nothing can have run before the greeting. */
    if (status.code == MU_UNAVAILABLE && member->state == MU_MEMBER_DIALLING &&
        !member->redialled) {
        member->redialled = true;
        if (!mu_failed(status = dial(member)))
            return;
    }
    lose(member, mu_failed(status) ? status : MU_ERROR(MU_INTERNAL, "its worker said no more"));
}

static void on_report(void *context, mu_status status, const mu_pb_member_report *report) {
    mu_hosted_member *member = context;
    if (!report) {
        on_broken(member, status);
    } else if (report->news_case == MU_PB_MEMBER_REPORT_HAS_END) {
        end(member, MU_ABORTED, report->end->exit_status, report->end->message);
    } else if (member->state == MU_MEMBER_DIALLING) {
        member->free_port = report->news_case == MU_PB_MEMBER_REPORT_HAS_READY ? report->ready : 0;
        enter(member, MU_MEMBER_READY);
    } else if (report->news_case == MU_PB_MEMBER_REPORT_HAS_STARTED) {
        member->info.pid = report->started;
        if (member->state == MU_MEMBER_STARTING && !member->dismissed) {
            enter(member, MU_MEMBER_RUNNING);
            mu_call_pause(member->call);
        }
    } else {
        if (report->news_case == MU_PB_MEMBER_REPORT_HAS_TAKEN)
            member->untaken -= MU_MIN(report->taken, member->untaken);
        if (!tell_owner(member, *report))
            mu_call_pause(member->call);
    }
}

static mu_status dial(mu_hosted_member *member) {
    const mu_groups *groups = member->group->groups;
    mu_channel_drop(&member->channel);
    MU_TRY(mu_channel_open(groups->engine, &groups->issuer->credentials, member->node_id,
                           mu_address_format(&member->address).text, &member->channel));
    after(member, WORKER_TIMEOUT, on_overdue);
    return mu_rpc_worker_run_member_start(member->channel, MU_NEVER, on_report, member,
                                          &member->call);
}

static mu_status describe(mu_hosted_member *member) {
    const mu_node *node = member->slot->node;
    const mu_pb_run_offer *offer = node->hello->offer;
    MU_SET_TEXT(member->node_id, node->id);
    MU_SET_TEXT(member->host_name.text, node->hello->host_name);
    MU_TRY(mu_address_parse(node->hello->address, 0, &member->address));
    for (size_t i = 0; i < offer->n_gpu_ids; i++)
        if (member->slot->gpus >> i & 1)
            MU_TRY(mu_strings_add(&member->gpu_ids, offer->gpu_ids[i]));
    member->info = MU_PB(group_member, .key = ++member->group->last_key, .node_id = member->node_id,
                         .node_ip = member->address.host, .host_name = member->host_name.text,
                         .n_gpu_ids = member->gpu_ids.count, .gpu_ids = member->gpu_ids.items);
    return MU_OK;
}

mu_status mu_hosted_member_create(mu_hosted_group *group, mu_claim_slot *slot,
                                  mu_hosted_member **out) {
    MU_SCOPED(mu_hosted_member_drop) mu_hosted_member *member = NULL;
    mu_status made = MU_NEW(member);
    if (mu_failed(made)) {
        mu_claim_give_back(group->claim, slot);
        return made;
    }
    *member = (mu_hosted_member){.group = group, .slot = slot};
    MU_TRY(describe(member));
    MU_TRY(dial(member));
    *out = MU_TAKE(member);
    return MU_OK;
}

mu_status mu_hosted_member_launch(mu_hosted_member *member, mu_pb_launch *launch) {
    MU_TRY(mu_rpc_worker_run_member_send(member->call, &ORDER(LAUNCH, .launch = launch)));
    member->state = MU_MEMBER_STARTING;
    after(member, WORKER_TIMEOUT, on_overdue);
    return MU_OK;
}

mu_status mu_hosted_member_feed(mu_hosted_member *member, ProtobufCBinaryData input) {
    if (member->state != MU_MEMBER_RUNNING || input.len == 0)
        return MU_OK;
    member->untaken += input.len;
    if (input.len > MU_INPUT_CHUNK || member->untaken > MU_INPUT_WINDOW)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "a member's input comes in chunks of %s, and at most %s ahead of it",
                        mu_format_bytes(MU_INPUT_CHUNK).text,
                        mu_format_bytes(MU_INPUT_WINDOW).text);
    return mu_rpc_worker_run_member_send(member->call, &ORDER(INPUT, .input = input));
}

static bool may_have_process(const mu_hosted_member *member) {
    return member->state == MU_MEMBER_STARTING || member->state == MU_MEMBER_RUNNING;
}

void mu_hosted_member_signal(mu_hosted_member *member, uint32_t number) {
    if (!may_have_process(member))
        return;
    mu_status sent = mu_rpc_worker_run_member_send(member->call, &ORDER(SIGNAL, .signal = number));
    if (mu_failed(sent))
        lose(member, sent);
}

static void run_out_of_patience(mu_timer *timer) {
    mu_hosted_member *member = MU_OWNER(timer, mu_hosted_member, timer);
    after(member, WORKER_TIMEOUT, on_overdue);
    mu_hosted_member_signal(member, SIGKILL);
}

void mu_hosted_member_dismiss(mu_hosted_member *member, mu_time patience) {
    member->dismissed = true;
    if (!may_have_process(member)) {
        let_go(member);
        return;
    }
    after(member, patience, run_out_of_patience);
    if (!member->listed)
        mu_call_resume(member->call);
    if (patience > 0 && member->group->settings->program->kind == MU_PB_PROGRAM_KIND_COMMAND)
        mu_hosted_member_signal(member, SIGTERM);
}

void mu_hosted_member_resume(mu_hosted_member *member) {
    if (member->call && member->listed)
        mu_call_resume(member->call);
}
