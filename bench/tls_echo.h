/* The peer of the benchmarks: OpenSSL on a bare socket, echoed by another process. */
#ifndef MU_BENCH_TLS_ECHO_H
#define MU_BENCH_TLS_ECHO_H

#include <openssl/ssl.h>
#include <sys/types.h>

#include "base/status.h"

enum {
    ECHO_BYTES = 4096
};

typedef struct tls_echo {
    SSL *tls;
    pid_t server;
    bool polling;
    size_t bulk;
    bool sink;
} tls_echo;

/* Forks, so it must come before gRPC starts. `credentials` is a folder with cert.pem and key.pem.
 * If `polling`, neither end sleeps while round trips follow one another. */
MU_MUST_USE mu_status tls_echo_start(const char *credentials, bool polling, tls_echo *out);

/* Likewise, for tls_echo_exchange of `size` bytes. The server keeps none of them. */
MU_MUST_USE mu_status tls_echo_start_bulk(const char *credentials, size_t size, tls_echo *out);

/* Likewise, for tls_echo_pour of `size` bytes in all. */
MU_MUST_USE mu_status tls_echo_start_sink(const char *credentials, size_t size, tls_echo *out);
void tls_echo_stop(tls_echo *echo);

/* Sends ECHO_BYTES, and receives them again. */
MU_MUST_USE mu_status tls_echo_round_trip(void *echo);

/* Sends `input`, and then receives as many bytes in `output`. */
MU_MUST_USE mu_status tls_echo_exchange(const tls_echo *echo, const void *input, void *output);

/* Sends `input` over and over, and waits to hear that all has been read. */
MU_MUST_USE mu_status tls_echo_pour(const tls_echo *echo, const void *input, size_t size);

#endif
