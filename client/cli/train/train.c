#include "client/cli/train/train.h"

#include "base/text.h"
#include "rpc/control.h"
#include "services.h"

static mu_status list_runs(mu_connection *connection, const char *name,
                           mu_pb_list_runs_reply **out) {
    MU_TRY(mu_rpc_coordinator_list_runs_wait(connection->channel,
                                             &MU_PB(list_runs_request, .name = (char *)name),
                                             mu_connection_deadline(connection), out));
    for (size_t i = 0; i < (*out)->n_runs; i++)
        MU_TRY(mu_run_check((*out)->runs[i]));
    return MU_OK;
}

static mu_status check_alone(const mu_pb_list_runs_reply *reply) {
    if (reply->n_runs == 0)
        return MU_ERROR(MU_NOT_FOUND, "there is no run; see 'muster train create --help'");
    if (reply->n_runs == 1)
        return MU_OK;
    MU_SCOPED(mu_strings_clear) mu_strings names = {0};
    for (size_t i = 0; i < reply->n_runs; i++)
        MU_TRY(mu_strings_add(&names, reply->runs[i]->settings->name));
    return MU_ERROR(MU_INVALID_ARGUMENT, "there are %zu runs, so name one: %s", names.count,
                    mu_format_list(names.items, names.count).text);
}

mu_status mu_train_find(mu_connection *connection, const char *name, mu_pb_run **out) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_runs_reply *all = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_list_runs_reply *named = NULL;
    if (!name) {
        MU_TRY(list_runs(connection, NULL, &all));
        MU_TRY(check_alone(all));
        name = all->runs[0]->settings->name;
    }
    MU_TRY(list_runs(connection, name, &named));
    MU_TRY(check_alone(named));
    return MU_PB_CLONE(*out, named->runs[0]);
}

typedef struct order {
    mu_pb_run_action action;
    const char *words[2]; /* the run's name, and a checkpoint */
    bool json;
} order;

static mu_status print_outcome(const order *given, mu_pb_run *run) {
    if (given->json)
        return mu_print_message(&run->base);
    if (given->action != MU_PB_RUN_ACTION_CHECKPOINT)
        return mu_print_runs(&run, 1);
    puts(run->last_checkpoint);
    return MU_OK;
}

static mu_status check_order(void *context) {
    return mu_train_check_name(((const order *)context)->words[0]);
}

static mu_status control(mu_connection *connection, void *context) {
    const order *given = context;
    MU_SCOPED(mu_pb_drop) mu_pb_run *before = NULL;
    MU_SCOPED(mu_pb_drop) mu_pb_run *after = NULL;
    MU_TRY(mu_train_find(connection, given->words[0], &before));
    mu_pb_control_run_request request =
        MU_PB(control_run_request, .name = before->settings->name, .action = given->action,
              .path = (char *)given->words[1]);
    /* A path that is not here may still mean something in the run's folder of checkpoints. */
    mu_path resolved;
    if (request.path && !mu_failed(mu_path_resolve(request.path, &resolved)))
        request.path = resolved.text;
    MU_TRY(mu_rpc_coordinator_control_run_wait(connection->channel, &request,
                                               mu_now() + MU_TRAIN_LONG_CALL, &after));
    return print_outcome(given, after);
}

static int control_main(char **argv, mu_pb_run_action action, const char *summary) {
    char name[32] = "muster train ";
    mu_text_append(name, sizeof name, "%s", argv[0]);
    order given = {.action = action};
    const mu_option flags[] = {MU_JSON_OPTION(&given.json)};
    mu_command_line line = {
        .name = name, .summary = summary, MU_OPTIONAL_NAME(given.words), MU_FLAGS(flags)};
    if (action == MU_PB_RUN_ACTION_LOAD) {
        line.operands = "[NAME] CHECKPOINT";
        line.operand_count = 2;
    }
    return mu_command_run(line, argv, check_order, control, &given);
}

static int start_main(char **argv) {
    return control_main(argv, MU_PB_RUN_ACTION_START,
                        "Starts a run that waits, with the trainers that it has, even if they are "
                        "fewer than its --min-workers.");
}

static int pause_main(char **argv) {
    return control_main(argv, MU_PB_RUN_ACTION_PAUSE,
                        "Pauses a run. Its trainers stay, and wait for it to be resumed.");
}

static int resume_main(char **argv) {
    return control_main(argv, MU_PB_RUN_ACTION_RESUME,
                        "Has a paused run go on. One that failed for want of trainers waits for "
                        "them again.");
}

static int finish_main(char **argv) {
    return control_main(argv, MU_PB_RUN_ACTION_FINISH,
                        "Ends a run at the step that it has reached, and waits until its last "
                        "checkpoint is on the disk.");
}

static int checkpoint_main(char **argv) {
    return control_main(argv, MU_PB_RUN_ACTION_CHECKPOINT,
                        "Writes a checkpoint while the run goes on, and prints its folder, on the "
                        "coordinator's machine, once it is on the disk.");
}

static int load_main(char **argv) {
    return control_main(
        argv, MU_PB_RUN_ACTION_LOAD,
        "Takes a run back to a checkpoint of the same model: its weights, optimiser "
        "state and step. CHECKPOINT is a folder on the coordinator's machine, or "
        "the name of one among the run's own checkpoints, of which those of later "
        "steps are set aside.");
}

static mu_status list(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_runs_reply *reply = NULL;
    MU_TRY(list_runs(connection, NULL, &reply));
    return json ? mu_print_message(&reply->base) : mu_print_runs(reply->runs, reply->n_runs);
}

static int list_main(char **argv) {
    return mu_command_show("muster train list",
                           "Lists the runs that you may see, and what each waits for.", argv, list);
}

static mu_status delete_run(mu_connection *connection, const char *name) {
    MU_SCOPED(mu_pb_drop) mu_pb_delete_run_reply *reply = NULL;
    return mu_rpc_coordinator_delete_run_wait(connection->channel,
                                              &MU_PB(delete_run_request, .name = (char *)name),
                                              mu_now() + MU_TRAIN_LONG_CALL, &reply);
}

static int delete_main(char **argv) {
    return mu_command_on_name(
        "muster train delete",
        "Deletes a run and sends its trainers away. Its checkpoints go too, unless it "
        "was given a --checkpoint-dir. Credentials for it stay, and would serve a new "
        "run of that name.",
        argv, delete_run);
}

int mu_train_main(char **argv) {
    static const mu_command commands[] = {
        {"create", mu_train_create_main, "Make a run"},
        {"status", mu_train_status_main, "Show a run's progress and its trainers"},
        {"list", list_main, "List the runs"},
        {"start", start_main, "Start a run with the trainers that it has"},
        {"pause", pause_main, "Pause a run"},
        {"resume", resume_main, "Have a paused run go on"},
        {"finish", finish_main, "End a run, with a last checkpoint"},
        {"checkpoint", checkpoint_main, "Write a checkpoint now"},
        {"load", load_main, "Go back to a checkpoint"},
        {"delete", delete_main, "Delete a run"},
    };
    return mu_command_dispatch("muster train",
                               "Manages training runs. While there is only one, all but create and "
                               "delete\nwork without its name.",
                               commands, MU_COUNT(commands), argv);
}
