/* muster-member: a member's keeper, as lifeline.h describes it, and the host of a library. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "worker/tasks/member/become.h"
#include "worker/tasks/member/descendants.h"
#include "worker/tasks/member/library.h"

static mu_status read_program(mu_pb_program **out) {
    MU_SCOPED(mu_fd_drop) int fd = MU_PROGRAM_FD;
    struct stat file;
    if (fstat(fd, &file) != 0)
        return MU_ERRNO(errno, "cannot read the program");
    MU_SCOPED(mu_free_drop) uint8_t *packed = NULL;
    size_t size = (size_t)file.st_size;
    MU_TRY(MU_NEW_ARRAY(packed, size));
    MU_TRY(mu_file_read_at(fd, 0, size, packed));
    *out =
        (mu_pb_program *)protobuf_c_message_unpack(&mu_pb_program_descriptor, NULL, size, packed);
    return *out ? MU_OK : MU_ERROR(MU_DATA_LOSS, "the program is damaged");
}

/* Reaps the orphans that have ended. The member is left a zombie, so that its process group cannot
 * become another's. */
static bool has_ended(pid_t member) {
    for (siginfo_t child = {0};; child.si_pid = 0) {
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) != 0 || child.si_pid == member)
            return true;
        if (child.si_pid == 0)
            return false;
        waitpid(child.si_pid, NULL, 0);
    }
}

/* Returns when the member has ended, or is to be killed. */
static void attend(pid_t member, int signals) {
    struct pollfd sources[] = {{MU_LIFELINE_FD, POLLIN, 0}, {signals, POLLIN, 0}};
    while (!has_ended(member)) {
        if (poll(sources, MU_COUNT(sources), -1) < 0)
            continue;
        uint8_t number = 0;
        if (sources[0].revents && (recv(MU_LIFELINE_FD, &number, 1, 0) != 1 || number == SIGKILL))
            return;
        if (number)
            kill(-member, number);
        struct signalfd_siginfo signal;
        if (sources[1].revents && read(signals, &signal, sizeof signal) == sizeof signal &&
            signal.ssi_signo == SIGTERM)
            return;
    }
}

static mu_status keep(const mu_member_plan *plan, int signals) {
    pid_t keeper = getpid();
    pid_t member = fork();
    if (member < 0)
        return MU_ERRNO(errno, "cannot start a process");
    if (member == 0)
        mu_member_become(plan, keeper);
    setpgid(member, member);
    close(MU_CHANNEL_FD);
    mu_keeper_tell(MU_KEEPER_STARTED, member, "");
    attend(member, signals);
    kill(-member, SIGKILL);
    kill(member, SIGKILL);
    int how = 0;
    waitpid(member, &how, 0);
    mu_status cleared = mu_descendants_kill();
    if (mu_failed(cleared))
        mu_keeper_tell(MU_KEEPER_WARNING, 0, cleared.message);
    mu_keeper_tell(MU_KEEPER_ENDED, how, "");
    return MU_OK;
}

static mu_status serve(const char *user) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    MU_SCOPED(mu_pb_drop) mu_pb_program *program = NULL;
    MU_TRY(read_program(&program));
    MU_SCOPED(mu_fd_drop) int signals = signalfd(-1, &all, SFD_CLOEXEC);
    if (signals < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return MU_ERRNO(errno, "cannot watch over a process");
    MU_SCOPED(mu_member_plan_clear) mu_member_plan plan = {0};
    MU_TRY(mu_member_plan_make(program, user, &plan));
    return keep(&plan, signals);
}

static bool has_lifeline(void) {
    int type = 0;
    return getsockopt(MU_LIFELINE_FD, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
           type == SOCK_SEQPACKET;
}

int main(int argc, char **argv) {
    if (argc == 3 && mu_text_equal(argv[1], MU_LIBRARY_FLAG))
        return mu_process_conclude(MU_KEEPER_PROGRAM, mu_functions_serve(argv[2]));
    if (argc > 2 || !has_lifeline()) {
        fputs(MU_KEEPER_PROGRAM " is run by muster-worker, for each member of a group.\n", stderr);
        return MU_EXIT_USAGE;
    }
    mu_status status = serve(argv[1]);
    if (mu_failed(status))
        mu_keeper_tell(MU_KEEPER_FAILED, 0, status.message);
    /* A leak checker could not trace a process that has changed its user. */
    _exit(mu_exit_status(status.code));
}
