#include "worker/tasks/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "rpc/control.h"

/* The keeper's descriptors, by the number that each is to have there. */
typedef struct handover {
    int fds[MU_KEEPER_FDS];
} handover;

static void close_handover(handover *given) {
    for (size_t i = 0; i < MU_KEEPER_FDS; i++)
        mu_fd_drop(&given->fds[i]);
}

/* Takes `fd`, and moves it out of the way of the numbers that are being given out. */
static mu_status hand_over(handover *given, int number, int fd) {
    MU_SCOPED(mu_fd_drop) int original = fd;
    if (original < 0 || (given->fds[number] = fcntl(original, F_DUPFD_CLOEXEC, MU_KEEPER_FDS)) < 0)
        return MU_ERRNO(errno, "cannot make a member's descriptors");
    return MU_OK;
}

/* A `type` of 0 makes a pipe from the keeper, and any other a socket. */
static mu_status connect_end(handover *given, int number, int type, int *ours) {
    int pair[2] = {-1, -1};
    if ((type ? socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) : pipe2(pair, O_CLOEXEC)) == 0)
        fcntl(pair[0], F_SETFL, O_NONBLOCK);
    *ours = pair[0];
    return hand_over(given, number, pair[1]);
}

static mu_status prepare(const mu_pb_program *program, handover *given, mu_keeper_ends *ends) {
    MU_TRY(hand_over(given, STDIN_FILENO, open("/dev/null", O_RDONLY | O_CLOEXEC)));
    MU_TRY(connect_end(given, STDOUT_FILENO, 0, &ends->output));
    MU_TRY(connect_end(given, STDERR_FILENO, 0, &ends->errors));
    MU_TRY(connect_end(given, MU_CHANNEL_FD, SOCK_STREAM, &ends->channel));
    MU_TRY(connect_end(given, MU_LIFELINE_FD, SOCK_SEQPACKET, &ends->lifeline));
    MU_TRY(hand_over(given, MU_PROGRAM_FD, memfd_create("program", MFD_CLOEXEC)));
    MU_SCOPED(mu_blob_drop) mu_blob *packed = NULL;
    MU_TRY(mu_control_pack(&program->base, &packed));
    return mu_file_write_at(given->fds[MU_PROGRAM_FD], 0, packed->size, packed->data);
}

/* In a session of its own, where no terminal's signals reach it. Returns an error number. */
static int spawn(char *const *argv, const handover *given, pid_t *pid) {
    MU_SCOPED(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    MU_SCOPED(posix_spawnattr_destroy) posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
    int failure = 0;
    for (int i = 0; i < MU_KEEPER_FDS && !failure; i++)
        failure = posix_spawn_file_actions_adddup2(&actions, given->fds[i], i);
    if (!failure)
        failure = posix_spawn_file_actions_addclosefrom_np(&actions, MU_KEEPER_FDS);
    return failure ? failure
                   : posix_spawn(pid, argv[0], &actions, &attributes, argv, (char *[]){NULL});
}

mu_status mu_keeper_start(const char *path, const char *user, const mu_pb_program *program,
                          mu_keeper *out, mu_keeper_ends *ends) {
    MU_SCOPED(close_handover) handover given = {{-1, -1, -1, -1, -1, -1}};
    *ends = (mu_keeper_ends){-1, -1, -1, -1};
    MU_TRY(prepare(program, &given, ends));
    int failure = spawn((char *[]){(char *)path, (char *)user, NULL}, &given, &out->pid);
    return failure ? MU_ERRNO(failure, "cannot run %s", path) : MU_OK;
}

static void take_note(mu_keeper *keeper, mu_keeper_note *note) {
    note->text[sizeof note->text - 1] = '\0';
    switch (note->news) {
    case MU_KEEPER_STARTED:
        keeper->member = note->number;
        break;
    case MU_KEEPER_FAILED:
        keeper->failure = *note;
        break;
    case MU_KEEPER_REMARK:
        keeper->remark = *note;
        break;
    case MU_KEEPER_WARNING:
        keeper->warning = *note;
        break;
    case MU_KEEPER_ENDED:
        keeper->has_ended = true;
        keeper->how = note->number;
        break;
    }
}

bool mu_keeper_listen(mu_keeper *keeper, int lifeline) {
    mu_keeper_note note;
    ssize_t size = 0;
    /* A keeper that left a signal unread resets the socket, which is told once, ahead of its notes.
     */
    while ((size = recv(lifeline, &note, sizeof note, 0)) > 0 || (size < 0 && errno == ECONNRESET))
        if (size == sizeof note)
            take_note(keeper, &note);
    if (size < 0 && errno == EAGAIN)
        return true;
    /* Someone has killed the keeper. The member dies with it, but not the member's children. */
    if (!keeper->has_ended && keeper->member > 0)
        kill(-keeper->member, SIGKILL);
    waitpid(keeper->pid, NULL, 0);
    return false;
}

int32_t mu_keeper_verdict(const mu_keeper *keeper, char *text, size_t size) {
    int signal = WIFSIGNALED(keeper->how) ? WTERMSIG(keeper->how) : 0;
    int32_t exit_status = !keeper->has_ended ? -1
                          : signal           ? 128 + signal
                                             : WEXITSTATUS(keeper->how);
    *text = '\0';
    if (*keeper->failure.text)
        mu_text_append(text, size, "could not start: %s", keeper->failure.text);
    else if (!keeper->has_ended)
        mu_text_append(text, size, "was lost: its " MU_KEEPER_PROGRAM " was killed");
    else if (signal && sigabbrev_np(signal))
        mu_text_append(text, size, "was killed by SIG%s", sigabbrev_np(signal));
    else
        mu_text_append(text, size, "exited with status %d", exit_status);
    if (exit_status && !signal && *keeper->remark.text)
        mu_text_append(text, size, "; %s", keeper->remark.text);
    if (*keeper->warning.text)
        mu_text_append(text, size, "; %s", keeper->warning.text);
    mu_text_clean(text);
    return exit_status;
}
