/* The RPCs of admins. Each that changes a run calls the public API, from a thread of its own. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "coordinator/training/run.h"
#include "services.h"
#include "trust/key.h"

enum {
    MAX_REQUESTS = 64
};

typedef struct errand {
    mu_chore chore;
    mu_runner *thread;
    mu_runs *runs;
    mu_request *request;
    const void *message;
    mu_status (*act)(struct errand *task);
    mu_status (*answer)(const struct errand *task); /* back on the bulk thread */
    mu_run *run;
    char upload[MU_ID_SIZE];
} errand;

static mu_status work(mu_chore *chore) {
    errand *task = MU_OWNER(chore, errand, chore);
    return task->act(task);
}

static void conclude(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) errand *task = MU_OWNER(chore, errand, chore);
    if (!mu_failed(outcome))
        outcome = task->answer(task);
    if (mu_failed(outcome))
        mu_request_fail(task->request, outcome);
    mu_run_drop(&task->run);
    mu_runner_drop(&task->thread);
    task->runs->requests--;
    mu_runs_announce(task->runs);
}

static mu_status dispatch(mu_runs *runs, mu_request *request, errand plan) {
    MU_TRY(mu_runs_check_serving(runs));
    if (runs->requests >= MAX_REQUESTS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%d changes to runs are under way already",
                        MAX_REQUESTS);
    MU_SCOPED(mu_free_drop) errand *task = NULL;
    MU_TRY(MU_NEW(task));
    *task = plan;
    MU_TRY(mu_runner_create(runs->engine, "muster-admin", &task->thread));
    task->chore = (mu_chore){.work = work, .done = conclude};
    task->runs = runs;
    task->request = request;
    runs->requests++;
    mu_runner *thread = task->thread;
    mu_runner_submit(thread, &MU_TAKE(task)->chore);
    return MU_OK;
}

static mu_status answer_with_run(const errand *task) {
    MU_SCOPED(mu_messages_clear) mu_messages described = {0};
    MU_TRY(mu_run_describe(task->run, true, &described));
    mu_request_reply(task->request, *(mu_pb_run **)described.items);
    return MU_OK;
}

static mu_status find_upload(const mu_runs *runs, const char *id, mu_path *out) {
    MU_TRY(mu_id_check(id));
    MU_TRY(mu_path_format(out, "%s/%s", runs->uploads.text, id));
    if (!mu_path_exists(out->text))
        return MU_ERROR(MU_NOT_FOUND, "there is no upload '%s'; a restart forgets them", id);
    return MU_OK;
}

static mu_status begin_upload(errand *task, mu_path *out) {
    MU_TRY(mu_folder_create(task->runs->uploads.text));
    MU_TRY(mu_id_generate('u', task->upload));
    return mu_path_format(out, "%s/%s", task->runs->uploads.text, task->upload);
}

static mu_status store_piece(errand *task) {
    const mu_pb_upload_weights_request *piece = task->message;
    mu_path path;
    MU_SET_TEXT(task->upload, piece->upload);
    MU_TRY(*piece->upload ? find_upload(task->runs, piece->upload, &path)
                          : begin_upload(task, &path));
    MU_SCOPED(mu_fd_drop) int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    mu_status status;
    if (size < 0)
        status = MU_ERRNO(errno, "cannot write %s", path.text);
    else if (piece->offset > (uint64_t)size)
        status =
            MU_ERROR(MU_INVALID_ARGUMENT, "a piece was left out after byte %jd", (intmax_t)size);
    else
        status = mu_file_write_at(fd, piece->offset, piece->data.len, piece->data.data);
    if (mu_failed(status))
        unlink(path.text);
    return mu_within(status, "the upload to the coordinator");
}

static mu_status answer_upload(const errand *task) {
    mu_rpc_coordinator_upload_weights_reply(
        task->request, &MU_PB(upload_weights_reply, .upload = (char *)task->upload));
    return MU_OK;
}

static mu_status upload_weights(void *runs, mu_request *request,
                                const mu_pb_upload_weights_request *piece) {
    return dispatch(runs, request,
                    (errand){.message = piece, .act = store_piece, .answer = answer_upload});
}

static mu_status create(errand *task) {
    const mu_pb_create_run_request *wish = task->message;
    struct mu_coordinator *coordinator = task->runs->coordinator;
    mu_run_settings settings = mu_settings_from_message(wish->settings);
    if (!*wish->upload)
        return mu_run_create(coordinator, &settings, NULL, 0, &task->run);
    mu_path path;
    MU_TRY(find_upload(task->runs, wish->upload, &path));
    mu_status status = mu_run_create_from_file(coordinator, &settings, path.text, &task->run);
    unlink(path.text);
    return status;
}

static void log_order(const mu_runs *runs, const mu_request *request, const char *verb,
                      const char *name) {
    mu_log_write(&runs->members->log, MU_LOG_INFO, "%s asks to %s run '%s'",
                 mu_request_identity(request)->id, verb, name);
}

static mu_status create_run(void *runs, mu_request *request, const mu_pb_create_run_request *wish) {
    if (!wish->settings)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a run needs settings, with a name");
    log_order(runs, request, "create", wish->settings->name);
    return dispatch(runs, request,
                    (errand){.message = wish, .act = create, .answer = answer_with_run});
}

static const struct {
    const char *verb;
    mu_status (*call)(mu_run *run); /* NULL for the one that takes a path */
} actions[] = {
    [MU_PB_RUN_ACTION_START] = {"start", mu_run_start},
    [MU_PB_RUN_ACTION_PAUSE] = {"pause", mu_run_pause},
    [MU_PB_RUN_ACTION_RESUME] = {"resume", mu_run_resume},
    [MU_PB_RUN_ACTION_FINISH] = {"finish", mu_run_finish},
    [MU_PB_RUN_ACTION_CHECKPOINT] = {"save", mu_run_save},
    [MU_PB_RUN_ACTION_LOAD] = {"load a checkpoint into", NULL},
};

static mu_status control(errand *task) {
    const mu_pb_control_run_request *wish = task->message;
    MU_TRY(mu_run_open(task->runs->coordinator, wish->name, &task->run));
    return actions[wish->action].call ? actions[wish->action].call(task->run)
                                      : mu_run_load(task->run, wish->path);
}

static mu_status control_run(void *runs, mu_request *request,
                             const mu_pb_control_run_request *wish) {
    if (wish->action <= 0 || (size_t)wish->action >= MU_COUNT(actions))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "the action must be start, pause, resume, finish, checkpoint or load");
    log_order(runs, request, actions[wish->action].verb, wish->name);
    return dispatch(runs, request,
                    (errand){.message = wish, .act = control, .answer = answer_with_run});
}

static mu_status erase(errand *task) {
    const mu_pb_delete_run_request *wish = task->message;
    MU_TRY(mu_name_check(wish->name));
    MU_TRY(mu_run_open(task->runs->coordinator, wish->name, &task->run));
    return mu_run_delete(task->run);
}

static mu_status answer_deleted(const errand *task) {
    mu_rpc_coordinator_delete_run_reply(task->request, &MU_PB(delete_run_reply));
    return MU_OK;
}

static mu_status delete_run(void *runs, mu_request *request, const mu_pb_delete_run_request *wish) {
    log_order(runs, request, "delete", wish->name);
    return dispatch(runs, request,
                    (errand){.message = wish, .act = erase, .answer = answer_deleted});
}

static mu_status list_runs(void *runs, mu_request *request, const mu_pb_list_runs_request *wish) {
    const mu_identity *caller = mu_request_identity(request);
    MU_SCOPED(mu_messages_clear) mu_messages found = {0};
    MU_TRY(mu_runs_check_serving(runs));
    if (*wish->name) {
        mu_run *run = NULL;
        MU_TRY(mu_runs_find(runs, caller, wish->name, &run));
        MU_TRY(mu_run_describe(run, caller->role == MU_PB_ROLE_ADMIN, &found));
    } else {
        MU_TRY(mu_runs_describe(runs, caller, &found, NULL));
    }
    mu_rpc_coordinator_list_runs_reply(
        request, &MU_PB(list_runs_reply, .n_runs = found.count, .runs = found.items));
    return MU_OK;
}

void mu_runs_serve(mu_server *server, mu_runs *runs) {
    mu_rpc_coordinator_upload_weights_serve(server, upload_weights, runs);
    mu_rpc_coordinator_create_run_serve(server, create_run, runs);
    mu_rpc_coordinator_control_run_serve(server, control_run, runs);
    mu_rpc_coordinator_delete_run_serve(server, delete_run, runs);
    mu_rpc_coordinator_list_runs_serve(server, list_runs, runs);
}
