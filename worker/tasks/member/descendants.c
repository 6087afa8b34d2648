#include "worker/tasks/member/descendants.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

/* For one that is stuck in a driver, or that runs as another user. */
#define PATIENCE (10 * MU_SECOND)
#define LONGEST_PAUSE (500 * MU_MILLISECOND)

/* Its stat reads "PID (NAME) STATE PARENT ...", and the name may be anything. */
static bool is_child(const char *pid) {
    mu_path path;
    MU_SCOPED(mu_free_drop) char *stat = NULL;
    if (mu_failed(mu_path_format(&path, "/proc/%s/stat", pid)) ||
        mu_failed(mu_file_read_text(path.text, 4 * MU_KIB, &stat)))
        return false;
    const char *rest = strrchr(stat, ')');
    return rest && strlen(rest) > strlen(") S ") &&
           strtol(rest + strlen(") S "), NULL, 10) == getpid();
}

/* Returns the pid of one of them, or 0. */
static pid_t kill_children(void) {
    pid_t last = 0;
    MU_SCOPED(DIR_drop) DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        uint64_t pid = 0;
        if (!mu_failed(mu_parse_count(entry->d_name, &pid)) && is_child(entry->d_name))
            kill(last = (pid_t)pid, SIGKILL);
    }
    return last;
}

mu_status mu_descendants_kill(void) {
    mu_time deadline = mu_now() + PATIENCE;
    mu_time pause = MU_MILLISECOND / 2;
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped > 0)
            continue;
        pid_t child = kill_children();
        if (mu_now() >= deadline)
            return MU_ERROR(MU_DEADLINE_EXCEEDED, "pid %d, which it started, cannot be killed",
                            child);
        pause = MU_MIN(pause + pause / 4, LONGEST_PAUSE);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
    }
    return MU_OK;
}
