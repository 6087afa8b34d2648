#include "coordinator/experts/survey.h"

#include "base/text.h"
#include "client/manifest_message.h"
#include "services.h"

#define INSPECT_TIMEOUT (60 * MU_SECOND)
#define ROLL_CALL_INTERVAL (50 * MU_MILLISECOND)

/* Each begins with a handshake, and thousands of those at once would hold up the heartbeats. */
enum {
    MAX_OPEN_QUESTIONS = 32
};

typedef struct question {
    struct search *search;
    char worker_id[MU_ID_SIZE];
    mu_address_text address;
    mu_channel *channel;
    int tries;
} question;

typedef struct search {
    mu_list link;
    mu_timer roll_call;
    mu_chore chore;
    mu_experts *experts;
    mu_pb_inspect_request wish;
    mu_checkpoint_found done;
    void *context;
    mu_pb_inspect_reply *found;
    mu_status failure; /* the most telling so far */
    question *questions;
    size_t count, asked, unanswered;
} search;

static void end_search(search *self, const mu_pb_inspect_reply *found, const char *worker_id) {
    self->done(self->context, found ? MU_OK : self->failure, found, worker_id);
    mu_list_remove(&self->link);
    mu_timer_cancel(&self->roll_call);
    for (size_t i = 0; i < self->count; i++)
        mu_channel_drop(&self->questions[i].channel);
    mu_pb_drop(&self->found);
    free(self->questions);
    free(self);
}

static bool is_absence(mu_status status) {
    return status.code == MU_NOT_FOUND || status.code == MU_PERMISSION_DENIED;
}

static void on_answer(void *context, mu_status status, const mu_pb_inspect_reply *found);

static mu_status ask(question *asked) {
    const mu_experts *experts = asked->search->experts;
    asked->tries++;
    mu_channel_drop(&asked->channel);
    MU_TRY(mu_channel_open(experts->engine, experts->credentials, asked->worker_id,
                           asked->address.text, &asked->channel));
    return mu_rpc_worker_inspect_start(asked->channel, &asked->search->wish,
                                       mu_now() + INSPECT_TIMEOUT, on_answer, asked, NULL);
}

/* Returns whether any answer is still to come. */
static bool ask_more(search *self) {
    while (self->asked < self->count && self->unanswered < MAX_OPEN_QUESTIONS)
        self->unanswered += !mu_failed(ask(&self->questions[self->asked++]));
    return self->unanswered > 0;
}

static void on_answer(void *context, mu_status status, const mu_pb_inspect_reply *found) {
    question *asked = context;
    search *self = asked->search;
    if (status.code == MU_UNAVAILABLE && asked->tries == 1 && !mu_failed(ask(asked)))
        return;
    if (!found && !is_absence(status) && mu_exit_status(status.code) != MU_EXIT_UNREACHABLE)
        self->failure = mu_within(status, "on worker %s", asked->worker_id);
    mu_channel_drop(&asked->channel);
    self->unanswered--;
    if (found || !ask_more(self))
        end_search(self, found, asked->worker_id);
}

static mu_status list_workers(search *self) {
    const mu_experts *experts = self->experts;
    MU_TRY(MU_NEW_ARRAY(self->questions, mu_roster_count_serving(experts->roster)));
    MU_LIST_EACH (at, &experts->roster->entries) {
        const mu_roster_entry *worker = MU_OWNER(at, mu_roster_entry, link);
        if (!worker->presence.serving)
            continue;
        question *asked = &self->questions[self->count++];
        asked->search = self;
        MU_SET_TEXT(asked->worker_id, worker->id);
        MU_SET_TEXT(asked->address.text, worker->hello->address);
    }
    return MU_OK;
}

static mu_status look_here(mu_chore *chore) {
    search *self = MU_OWNER(chore, search, chore);
    return mu_inspect(self->experts->model_dirs, &self->wish, &self->found);
}

static void on_looked_here(mu_chore *chore, mu_status outcome) {
    search *self = MU_OWNER(chore, search, chore);
    self->failure = mu_within(outcome, "on the coordinator");
    if (!is_absence(outcome) || mu_failed(list_workers(self)) || !ask_more(self)) {
        end_search(self, self->found, NULL);
        return;
    }
    self->failure = MU_ERROR(outcome.code, "%s; and no worker has it", self->failure.message);
    mu_list_append(&self->experts->searches, &self->link);
}

static bool expects_workers(const mu_experts *experts) {
    bool any_missing = false;
    MU_LIST_EACH (at, &experts->roster->entries)
        any_missing |= !MU_OWNER(at, mu_roster_entry, link)->presence.serving;
    return any_missing && mu_now() < experts->gathered;
}

static void call_roll(mu_timer *timer) {
    search *self = MU_OWNER(timer, search, roll_call);
    mu_list_remove(&self->link);
    if (!expects_workers(self->experts)) {
        mu_runner_submit(self->experts->disk, &self->chore);
        return;
    }
    mu_list_append(&self->experts->searches, &self->link);
    mu_timer_set(self->experts->engine, timer, mu_now() + ROLL_CALL_INTERVAL);
}

mu_status mu_find_checkpoint(mu_experts *experts, mu_pb_inspect_request wish,
                             mu_checkpoint_found done, void *context) {
    search *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (search){.roll_call.fire = call_roll,
                     .chore = {.work = look_here, .done = on_looked_here},
                     .experts = experts,
                     .wish = wish,
                     .done = done,
                     .context = context};
    call_roll(&self->roll_call);
    return MU_OK;
}

void mu_end_searches(mu_experts *experts) {
    if (!mu_list_is_linked(&experts->searches)) /* it never served */
        return;
    MU_LIST_EACH (at, &experts->searches) {
        search *self = MU_OWNER(at, search, link);
        self->failure = MU_SHUTTING_DOWN("coordinator");
        end_search(self, NULL, NULL);
    }
}
