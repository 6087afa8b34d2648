#include "client/cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"

static bool is_changed(const mu_strings *variables, const char *entry) {
    size_t length = strcspn(entry, "=");
    for (size_t i = 0; i < variables->count; i++)
        if (strcspn(variables->items[i], "=") == length &&
            strncmp(variables->items[i], entry, length) == 0)
            return true;
    return false;
}

static mu_status build_environment(const mu_strings *variables, char ***out) {
    size_t inherited = 0;
    while (environ[inherited])
        inherited++;
    MU_TRY(MU_NEW_ARRAY(*out, inherited + variables->count + 1));
    char **next = *out;
    for (size_t i = 0; i < inherited; i++)
        if (!is_changed(variables, environ[i]))
            *next++ = environ[i];
    for (size_t i = 0; i < variables->count; i++)
        if (strchr(variables->items[i], '='))
            *next++ = variables->items[i];
    return MU_OK;
}

/* After a fork among threads, so nothing here may allocate or lock. Returns only on failure. */
static void become(char *const *argv, char *const *environment, bool daemon, pid_t parent) {
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent)
        return;
    if (daemon) {
        int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (nowhere < 0 || setsid() < 0 || dup2(nowhere, STDIN_FILENO) < 0 ||
            dup2(nowhere, STDOUT_FILENO) < 0)
            return;
    }
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvpe(argv[0], argv, environment);
}

mu_status mu_child_start(char *const *argv, const mu_strings *variables, bool daemon,
                         mu_child *out) {
    MU_SCOPED(mu_free_drop) char **environment = NULL;
    MU_TRY(build_environment(variables, &environment));
    /* Closes unwritten when the program starts, and otherwise carries the reason. */
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return MU_ERRNO(errno, "cannot run %s", argv[0]);
    MU_SCOPED(mu_fd_drop) int reader = report[0];
    pid_t parent = getpid();
    /* posix_spawn cannot tie a child's life to its parent's. */
    pid_t pid = fork();
    if (pid == 0) {
        become(argv, environment, daemon, parent);
        int reason = errno;
        _exit(write(report[1], &reason, sizeof reason) < 0 ? 126 : 127);
    }
    int reason = errno;
    close(report[1]);
    if (pid > 0 && read(reader, &reason, sizeof reason) <= 0) {
        *out = (mu_child){.pid = pid};
        return MU_OK;
    }
    if (pid > 0)
        waitpid(pid, NULL, 0);
    return MU_ERRNO(reason, "cannot run %s", argv[0]);
}

static void reap(mu_child *child, int flags) {
    int how = 0;
    if (child->pid && waitpid(child->pid, &how, flags) != 0)
        *child =
            (mu_child){.exit_status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how)};
}

bool mu_child_is_running(mu_child *child) {
    reap(child, WNOHANG);
    return child->pid != 0;
}

void mu_children_stop(mu_child *children, size_t count, mu_time deadline) {
    for (size_t i = 0; i < count; i++) {
        if (mu_child_is_running(&children[i])) {
            /* In this order: SIGCONT would cancel the stop with which a leak checker halts a
             * process that is exiting, and leave the checker waiting for ever. */
            kill(children[i].pid, SIGCONT);
            kill(children[i].pid, SIGTERM);
        }
    }
    for (size_t i = 0; i < count; i++) {
        while (mu_child_is_running(&children[i]) && mu_now() < deadline)
            nanosleep(&(struct timespec){.tv_nsec = 2 * MU_MILLISECOND}, NULL);
        if (children[i].pid)
            kill(children[i].pid, SIGKILL);
        reap(&children[i], 0);
    }
}
