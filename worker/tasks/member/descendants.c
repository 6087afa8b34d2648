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

/* For one that cannot be killed, which should cost little to wait for. */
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

static void kill_children(void) {
    MU_SCOPED(DIR_drop) DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        uint64_t pid = 0;
        if (!mu_failed(mu_parse_count(entry->d_name, &pid)) && is_child(entry->d_name))
            kill((pid_t)pid, SIGKILL);
    }
}

void mu_descendants_kill(void) {
    mu_time pause = MU_MILLISECOND / 2;
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped > 0)
            continue;
        kill_children();
        pause = MU_MIN(pause + pause / 4, LONGEST_PAUSE);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
    }
}
