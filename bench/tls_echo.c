#include "bench/tls_echo.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/path.h"

/* Small enough to stay in the cache. Batching records in fewer system calls is no faster. */
#define BULK_BUFFER (256 * MU_KIB)

MU_DEFINE_DROP(SSL_CTX, SSL_CTX_free);

static void poll_briefly(const SSL *tls) {
    struct pollfd input = {.fd = SSL_get_fd(tls), .events = POLLIN};
    for (mu_time until = mu_now() + MU_MILLISECOND; poll(&input, 1, 0) == 0 && mu_now() < until;)
        sched_yield();
}

/* The message is one TLS record, so one read takes all of it. */
static bool receive(const tls_echo *end, char *bytes) {
    if (end->polling)
        poll_briefly(end->tls);
    return SSL_read(end->tls, bytes, ECHO_BYTES) == ECHO_BYTES;
}

static mu_status connect_pair(int *client, int *server) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    struct sockaddr *generic = (struct sockaddr *)&address;
    MU_SCOPED(mu_fd_drop) int listener = socket(AF_INET, SOCK_STREAM, 0);
    int on = 1;
    if (listener < 0 || bind(listener, generic, size) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, generic, &size) != 0 ||
        (*client = socket(AF_INET, SOCK_STREAM, 0)) < 0 || connect(*client, generic, size) != 0 ||
        (*server = accept(listener, NULL, NULL)) < 0 ||
        setsockopt(*client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        setsockopt(*server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        return MU_ERRNO(errno, "cannot connect on loopback");
    return MU_OK;
}

static mu_status create_context(const char *credentials, SSL_CTX **out) {
    mu_path certificate;
    mu_path key;
    MU_TRY(mu_path_format(&certificate, "%s/cert.pem", credentials));
    MU_TRY(mu_path_format(&key, "%s/key.pem", credentials));
    if (!(*out = SSL_CTX_new(TLS_method())) ||
        SSL_CTX_use_certificate_chain_file(*out, certificate.text) != 1 ||
        SSL_CTX_use_PrivateKey_file(*out, key.text, SSL_FILETYPE_PEM) != 1)
        return MU_ERROR(MU_INVALID_ARGUMENT, "cannot use the certificate in %s", credentials);
    /* One system call then reads a record's header and its body. */
    SSL_CTX_set_read_ahead(*out, 1);
    return MU_OK;
}

static bool read_all(SSL *tls, char *bytes, size_t size) {
    for (size_t got = 0; size > 0; bytes += got, size -= got)
        if (SSL_read_ex(tls, bytes, size, &got) != 1)
            return false;
    return true;
}

static bool write_all(SSL *tls, const char *bytes, size_t size) {
    size_t written = 0;
    return SSL_write_ex(tls, bytes, size, &written) == 1;
}

static bool serve_bulk(const tls_echo *end) {
    static char bytes[BULK_BUFFER];
    for (size_t at = 0; at < end->bulk; at += sizeof bytes)
        if (!read_all(end->tls, bytes, MU_MIN(sizeof bytes, end->bulk - at)))
            return false;
    if (end->sink)
        return write_all(end->tls, bytes, 1);
    for (size_t at = 0; at < end->bulk; at += sizeof bytes)
        if (!write_all(end->tls, bytes, MU_MIN(sizeof bytes, end->bulk - at)))
            return false;
    return true;
}

static bool serve_small(const tls_echo *end) {
    char bytes[ECHO_BYTES];
    return receive(end, bytes) && SSL_write(end->tls, bytes, sizeof bytes) > 0;
}

static mu_status start(const char *credentials, tls_echo *out) {
    MU_SCOPED(SSL_CTX_drop) SSL_CTX *context = NULL;
    MU_SCOPED(mu_fd_drop) int client = -1;
    MU_SCOPED(mu_fd_drop) int server = -1;
    MU_TRY(create_context(credentials, &context));
    MU_TRY(connect_pair(&client, &server));
    MU_TRY(mu_allocated(out->tls = SSL_new(context)));
    if ((out->server = fork()) == 0) {
        close(client);
        if (SSL_set_fd(out->tls, server) == 1 && SSL_accept(out->tls) == 1)
            while (out->bulk ? serve_bulk(out) : serve_small(out))
                continue;
        _exit(0);
    }
    close(mu_fd_take(&server));
    if (out->server < 0 || SSL_set_fd(out->tls, mu_fd_take(&client)) != 1 ||
        SSL_connect(out->tls) != 1)
        return MU_ERROR(MU_UNAVAILABLE, "the echo server did not start");
    return MU_OK;
}

mu_status tls_echo_start(const char *credentials, bool polling, tls_echo *out) {
    *out = (tls_echo){.polling = polling};
    return start(credentials, out);
}

mu_status tls_echo_start_bulk(const char *credentials, size_t size, tls_echo *out) {
    *out = (tls_echo){.bulk = size};
    return start(credentials, out);
}

mu_status tls_echo_start_sink(const char *credentials, size_t size, tls_echo *out) {
    *out = (tls_echo){.bulk = size, .sink = true};
    return start(credentials, out);
}

void tls_echo_stop(tls_echo *echo) {
    if (echo->server > 0) {
        kill(echo->server, SIGKILL);
        waitpid(echo->server, NULL, 0);
    }
    if (echo->tls)
        close(SSL_get_fd(echo->tls));
    SSL_free(echo->tls);
}

mu_status tls_echo_round_trip(void *echo) {
    const tls_echo *end = echo;
    char bytes[ECHO_BYTES] = "";
    if (SSL_write(end->tls, bytes, sizeof bytes) != sizeof bytes || !receive(end, bytes))
        return MU_ERROR(MU_UNAVAILABLE, "the echo broke off");
    return MU_OK;
}

mu_status tls_echo_exchange(const tls_echo *echo, const void *input, void *output) {
    if (!write_all(echo->tls, input, echo->bulk) || !read_all(echo->tls, output, echo->bulk))
        return MU_ERROR(MU_UNAVAILABLE, "the echo broke off");
    return MU_OK;
}

mu_status tls_echo_pour(const tls_echo *echo, const void *input, size_t size) {
    bool flowing = true;
    for (size_t at = 0; flowing && at < echo->bulk; at += size)
        flowing = write_all(echo->tls, input, size);
    if (!flowing || !read_all(echo->tls, &(char){0}, 1))
        return MU_ERROR(MU_UNAVAILABLE, "the echo broke off");
    return MU_OK;
}
