#include "support/network.h"

#include <errno.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "support/fuzz.h"

void leave_network(void) {
    /* Anyone but root needs a user namespace to own it. */
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        MUST(MU_ERRNO(errno, "this fuzzer runs only in a network namespace, and cannot make one"));
    MU_SCOPED(mu_fd_drop) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) != 0)
        MUST(MU_ERRNO(errno, "cannot bring up the loopback of a network namespace"));
}
