#include "worker/tasks/member/become.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "client/groups/program.h"
#include "worker/tasks/member/library.h"
#include "worker/tasks/member/unpack.h"

/* A shell's exit statuses. */
enum {
    CANNOT_RUN = 126,
    NOT_FOUND = 127
};

void mu_keeper_tell(mu_keeper_news news, int32_t number, const char *text) {
    mu_keeper_note note = {.news = news, .number = number};
    MU_SET_TEXT(note.text, text);
    send(MU_LIFELINE_FD, &note, sizeof note, MSG_NOSIGNAL);
}

static mu_status make_scratch(mu_member_plan *plan) {
    const char *parent = "/tmp";
    for (size_t i = 0; i < plan->variables.count; i++)
        if (mu_text_starts_with(plan->variables.items[i], "TMPDIR=/"))
            parent = strchr(plan->variables.items[i], '/');
    mu_path folder;
    MU_TRY(mu_path_format(&folder, "%s/muster-member-XXXXXX", parent));
    if (!mkdtemp(folder.text))
        return MU_ERRNO(errno, "cannot make a folder in %s", parent);
    plan->scratch = folder;
    if (plan->user && lchown(folder.text, plan->user->pw_uid, plan->user->pw_gid) != 0)
        return MU_ERRNO(errno, "cannot give %s to %s", folder.text, plan->user->pw_name);
    return MU_OK;
}

mu_status mu_member_plan_make(const mu_pb_program *program, const char *user, mu_member_plan *out) {
    out->program = program;
    if (user && !(out->user = getpwnam(user)))
        return MU_ERROR(MU_NOT_FOUND, "there is no user '%.64s'", user);
    MU_TRY(mu_words_read(program->variables, program->n_variables, &out->variables));
    return program->shipped ? make_scratch(out) : MU_OK;
}

static mu_status change_user(const struct passwd *user) {
    if (!user || user->pw_uid == geteuid())
        return MU_OK;
    /* The pipes, or the member could not open /dev/stdout. */
    if (fchown(STDOUT_FILENO, user->pw_uid, user->pw_gid) != 0 ||
        fchown(STDERR_FILENO, user->pw_uid, user->pw_gid) != 0 ||
        initgroups(user->pw_name, user->pw_gid) != 0 || setgid(user->pw_gid) != 0 ||
        setuid(user->pw_uid) != 0)
        return MU_ERRNO(errno, "cannot become the user %s", user->pw_name);
    return MU_OK;
}

void mu_member_plan_clear(mu_member_plan *plan) {
    /* As the user, whose links in there could otherwise lead root astray. */
    mu_status status = *plan->scratch.text ? change_user(plan->user) : MU_OK;
    if (*plan->scratch.text && !mu_failed(status))
        status = mu_folder_remove(plan->scratch.text);
    if (mu_failed(status))
        fprintf(stderr, MU_KEEPER_PROGRAM ": %s\n", status.message);
    mu_strings_clear(&plan->variables);
}

static mu_status enter_folder(const mu_member_plan *plan) {
    if (plan->program->shipped)
        return chdir(plan->scratch.text) == 0 ? mu_unpack_folder(MU_CHANNEL_FD)
                                              : MU_ERRNO(errno, "cannot enter its folder");
    MU_SCOPED(mu_strings_clear) mu_strings wanted = {0};
    MU_TRY(mu_words_read(&plan->program->folder, 1, &wanted));
    if (chdir(wanted.items[0]) == 0)
        return MU_OK;
    mu_status cause = MU_ERRNO(errno, "%.100s", wanted.items[0]);
    const char *home = getenv("HOME");
    if ((!home || chdir(home) != 0) && chdir(home = "/") != 0)
        return MU_ERRNO(errno, "cannot enter any folder");
    if (*wanted.items[0])
        mu_keeper_tell(
            MU_KEEPER_REMARK, 0,
            MU_ERROR(MU_NOT_FOUND,
                     "it ran in %.60s, since the working folder was not shipped (%.150s)", home,
                     cause.message)
                .message);
    return MU_OK;
}

/* Runs the first of `programs` that is there, with `words` from the second on. */
static mu_status run_first(const mu_strings *programs, mu_strings *words) {
    MU_TRY(mu_strings_terminate(words));
    char *placeholder = words->items[0];
    int failure = ENOENT;
    for (size_t i = 0; i < programs->count && (failure == ENOENT || failure == EACCES); i++) {
        words->items[0] = programs->items[i];
        execvp(words->items[0], words->items);
        failure = errno;
    }
    words->items[0] = placeholder;
    return MU_ERRNO(failure, "cannot run %s",
                    mu_format_list(programs->items, programs->count).text);
}

static mu_status run(const mu_pb_program *program) {
    MU_SCOPED(mu_strings_clear) mu_strings programs = {0};
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    if (program->kind != MU_PB_PROGRAM_KIND_COMMAND)
        MU_TRY(mu_strings_add(&words, ""));
    MU_TRY(mu_words_read(program->arguments, program->n_arguments, &words));
    if (program->kind == MU_PB_PROGRAM_KIND_LIBRARY) {
        /* Afresh, so that the loader reads the member's variables. */
        execl("/proc/self/exe", MU_KEEPER_PROGRAM, MU_LIBRARY_FLAG, words.items[1], NULL);
        return MU_ERRNO(errno, "cannot run " MU_KEEPER_PROGRAM);
    }
    if (program->kind == MU_PB_PROGRAM_KIND_PYTHON) {
        MU_TRY(mu_words_read(program->interpreters, program->n_interpreters, &programs));
    } else {
        MU_TRY(mu_strings_add(&programs, words.items[0]));
        close(MU_CHANNEL_FD);
    }
    return run_first(&programs, &words);
}

static mu_status become(const mu_member_plan *plan, pid_t keeper) {
    setpgid(0, 0);
    fcntl(MU_LIFELINE_FD, F_SETFD, FD_CLOEXEC);
    MU_TRY(change_user(plan->user));
    /* After the change of user, which would undo it. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != keeper)
        return MU_ERROR(MU_ABORTED, "its keeper has gone");
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < plan->variables.count; i++)
        if (putenv(plan->variables.items[i]) != 0)
            return MU_ERRNO(errno, "cannot set its variables");
    MU_TRY(enter_folder(plan));
    return run(plan->program);
}

void mu_member_become(const mu_member_plan *plan, pid_t keeper) {
    mu_status failure = become(plan, keeper);
    mu_keeper_tell(MU_KEEPER_FAILED, 0, failure.message);
    _exit(failure.code == MU_NOT_FOUND ? NOT_FOUND : CANNOT_RUN);
}
