/* HOST:PORT, and this machine's own addresses. */
#ifndef MU_BASE_ADDRESS_H
#define MU_BASE_ADDRESS_H

#include <stdint.h>

#include "base/status.h"
#include "base/strings.h"

enum {
    MU_COORDINATOR_PORT = 7100,
    MU_WORKER_PORT = 7101,
    MU_XGBOOST_PORT = 9091
};

typedef struct mu_address {
    char host[254]; /* a DNS name or an IP address, without brackets; empty for every interface */
    uint16_t port;
} mu_address;

typedef struct mu_address_text {
    char text[264];
} mu_address_text;

/* Accepts HOST:PORT, [IPV6]:PORT, :PORT, or a host alone, which gets `default_port`. */
MU_MUST_USE mu_status mu_address_parse(const char *text, uint16_t default_port, mu_address *out);
mu_address_text mu_address_format(const mu_address *address);

bool mu_host_is_ip(const char *host);
bool mu_host_is_loopback(const char *host);

/* Whether `host` stands for every interface: "", "0.0.0.0" or "::". */
bool mu_host_is_wildcard(const char *host);

/* Adds the address of each interface that is up, leaving out loopback and link-local ones. */
MU_MUST_USE mu_status mu_address_list_interfaces(mu_strings *hosts);

/* Sets `local->host` to the address from which this machine reaches `remote`. Sends nothing to it,
 * but may wait for DNS. */
MU_MUST_USE mu_status mu_address_route(const mu_address *remote, mu_address *local);

/* Tries to bind `address`, to tell why a server cannot: ALREADY_EXISTS when the port is in use. */
MU_MUST_USE mu_status mu_address_check_free(const mu_address *address);

/* Makes a listening socket, and fills in a port of 0. `flag` is how a user would choose another. */
MU_MUST_USE mu_status mu_address_listen(mu_address *address, const char *flag, int *out);

/* A TCP port that is free on every interface, for now. */
MU_MUST_USE mu_status mu_address_find_port(uint16_t *out);

#endif
