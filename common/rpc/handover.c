#include "rpc/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "trust/key.h"

#define NAME_PREFIX "\0muster-"
#define SOCKET_KIND (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

enum {
    DIGITS = 32, /* of the name, and of the secret */
    BACKLOG = 4,
    ADDRESS_SIZE = offsetof(struct sockaddr_un, sun_path) + sizeof NAME_PREFIX - 1 + DIGITS
};

/* The secret, and room for a descriptor. */
typedef struct letter {
    char secret[DIGITS];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec part;
    struct msghdr message;
} letter;

static void prepare_letter(letter *out) {
    *out = (letter){.part = {out->secret, sizeof out->secret},
                    .message = {.msg_iov = &out->part,
                                .msg_iovlen = 1,
                                .msg_control = out->control,
                                .msg_controllen = sizeof out->control}};
}

static struct sockaddr_un address_of(const mu_invitation *invitation) {
    struct sockaddr_un address = {AF_UNIX, NAME_PREFIX};
    memcpy(address.sun_path + sizeof NAME_PREFIX - 1, invitation->text, DIGITS);
    return address;
}

static bool is_own_user(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static mu_status map(int file, size_t size, void **out) {
    struct stat facts;
    if (fstat(file, &facts) != 0 || (size_t)facts.st_size != size)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the shared memory has the wrong size");
    *out = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return *out == MAP_FAILED ? MU_ERRNO(errno, "cannot map shared memory") : MU_OK;
}

bool mu_handover_is_allowed(void) {
    const char *setting = getenv("MUSTER_SHARED_MEMORY");
    return !setting || !mu_text_equal(setting, "0");
}

mu_status mu_handover_invite(mu_invitation *invitation, int *listener) {
    uint8_t random[DIGITS];
    MU_TRY(mu_random_bytes(random, sizeof random));
    mu_text_hex(random, sizeof random, invitation->text);
    struct sockaddr_un address = address_of(invitation);
    MU_SCOPED(mu_fd_drop) int fd = socket(AF_UNIX, SOCKET_KIND, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, ADDRESS_SIZE) != 0 ||
        listen(fd, BACKLOG) != 0)
        return MU_ERRNO(errno, "cannot listen on a unix socket");
    *listener = mu_fd_take(&fd);
    return MU_OK;
}

static bool send_file(int socket, const mu_invitation *invitation, int file) {
    letter sent;
    prepare_letter(&sent);
    memcpy(sent.secret, invitation->text + DIGITS, DIGITS);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&sent.message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    return sendmsg(socket, &sent.message, MSG_NOSIGNAL) == DIGITS;
}

/* -1 unless it came with the secret. */
static int receive_file(int socket, const mu_invitation *invitation) {
    letter got;
    prepare_letter(&got);
    ssize_t size = recvmsg(socket, &got.message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = size > 0 ? CMSG_FIRSTHDR(&got.message) : NULL;
    MU_SCOPED(mu_fd_drop) int file = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len >= CMSG_LEN(sizeof file))
        memcpy(&file, CMSG_DATA(rights), sizeof file);
    bool proven = size == DIGITS && memcmp(got.secret, invitation->text + DIGITS, DIGITS) == 0;
    return proven ? mu_fd_take(&file) : -1;
}

mu_status mu_handover_give(const mu_invitation *invitation, size_t size, mu_handover *out) {
    struct sockaddr_un address = address_of(invitation);
    MU_SCOPED(mu_fd_drop) int fd = socket(AF_UNIX, SOCKET_KIND, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, ADDRESS_SIZE) != 0 || !is_own_user(fd))
        return MU_ERROR(MU_UNAVAILABLE, "the caller is on another host, or is another user");
    /* A file that shrank would kill both with SIGBUS. */
    MU_SCOPED(mu_fd_drop) int file = memfd_create("muster", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || ftruncate(file, (off_t)size) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0 ||
        !send_file(fd, invitation, file))
        return MU_ERRNO(errno, "cannot share memory");
    MU_TRY(map(file, size, &out->memory));
    out->socket = mu_fd_take(&fd);
    return MU_OK;
}

mu_status mu_handover_receive(int listener, const mu_invitation *invitation, size_t size,
                              mu_handover *out) {
    /* Anyone on the host can see the name, and may have got in ahead of the server. */
    for (int i = 0; i <= BACKLOG; i++) {
        MU_SCOPED(mu_fd_drop) int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        MU_SCOPED(mu_fd_drop) int file = is_own_user(fd) ? receive_file(fd, invitation) : -1;
        if (file < 0)
            continue;
        MU_TRY(map(file, size, &out->memory));
        out->socket = mu_fd_take(&fd);
        return MU_OK;
    }
    return MU_ERROR(MU_UNAVAILABLE,
                    "the shared memory did not arrive; MUSTER_SHARED_MEMORY=0 does without it");
}
