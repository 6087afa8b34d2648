#include "base/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

typedef struct addrinfo addrinfo;
typedef struct ifaddrs ifaddrs;
MU_DEFINE_DROP(addrinfo, freeaddrinfo);
MU_DEFINE_DROP(ifaddrs, freeifaddrs);

bool mu_host_is_ip(const char *host) {
    struct in6_addr ip;
    return inet_pton(AF_INET, host, &ip) == 1 || inet_pton(AF_INET6, host, &ip) == 1;
}

bool mu_host_is_loopback(const char *host) {
    return strcasecmp(host, "localhost") == 0 || mu_text_equal(host, "::1") ||
           (mu_host_is_ip(host) && mu_text_starts_with(host, "127."));
}

bool mu_host_is_wildcard(const char *host) {
    return !*host || mu_text_equal(host, "0.0.0.0") || mu_text_equal(host, "::");
}

static bool is_host(const char *host) {
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    return mu_host_is_ip(host) || host[strspn(host, allowed)] == '\0';
}

/* Cuts `text` in two, in place. `*port` is NULL when there is none. */
static bool split_host_and_port(char *text, char **host, char **port) {
    *host = text;
    *port = mu_host_is_ip(text) ? NULL : strrchr(text, ':');
    if (*text == '[') {
        char *close = strchr(text, ']');
        if (!close || (close[1] && close[1] != ':'))
            return false;
        *close = '\0';
        *host = text + 1;
        *port = close[1] ? close + 1 : NULL;
    }
    if (*port)
        *(*port)++ = '\0';
    return true;
}

mu_status mu_address_parse(const char *text, uint16_t default_port, mu_address *out) {
    mu_address_text copy;
    bool fits = MU_SET_TEXT(copy.text, text);
    mu_text_trim(copy.text);
    char *host = NULL;
    char *port = NULL;
    uint64_t number = default_port;
    if (!fits || !*copy.text || !split_host_and_port(copy.text, &host, &port) || !is_host(host) ||
        !MU_SET_TEXT(out->host, host))
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%.300s' is not an address such as HOST:PORT", text);
    if (port && (mu_failed(mu_parse_count(port, &number)) || number > UINT16_MAX))
        return MU_ERROR(MU_INVALID_ARGUMENT, "'%s' has no port from 0 to 65535", text);
    out->port = (uint16_t)number;
    return MU_OK;
}

mu_address_text mu_address_format(const mu_address *address) {
    mu_address_text result;
    if (strchr(address->host, ':'))
        snprintf(result.text, sizeof result.text, "[%s]:%u", address->host, address->port);
    else
        snprintf(result.text, sizeof result.text, "%s:%u",
                 *address->host ? address->host : "0.0.0.0", address->port);
    return result;
}

/* False for anything but an IP address that another machine could use without a zone. */
static bool format_ip(const struct sockaddr *address, mu_address *out) {
    if (address && address->sa_family == AF_INET)
        return inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, out->host,
                         sizeof out->host);
    if (!address || address->sa_family != AF_INET6)
        return false;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return !IN6_IS_ADDR_LINKLOCAL(ip) && inet_ntop(AF_INET6, ip, out->host, sizeof out->host);
}

mu_status mu_address_list_interfaces(mu_strings *hosts) {
    MU_SCOPED(ifaddrs_drop) ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0)
        return MU_ERRNO(errno, "cannot list the network interfaces");
    for (const ifaddrs *at = interfaces; at; at = at->ifa_next) {
        mu_address address;
        if ((at->ifa_flags & IFF_UP) && format_ip(at->ifa_addr, &address) &&
            !mu_host_is_loopback(address.host))
            MU_TRY(mu_strings_add_unique(hosts, address.host));
    }
    return MU_OK;
}

static mu_status resolve(const mu_address *address, int socket_type, addrinfo **out) {
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    addrinfo hints = {.ai_socktype = socket_type, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    int failure = getaddrinfo(*address->host ? address->host : NULL, port, &hints, out);
    if (failure)
        return MU_ERROR(MU_UNAVAILABLE, "cannot resolve %s: %s", address->host,
                        gai_strerror(failure));
    return MU_OK;
}

mu_status mu_address_route(const mu_address *remote, mu_address *local) {
    MU_SCOPED(addrinfo_drop) addrinfo *targets = NULL;
    MU_TRY(resolve(remote, SOCK_DGRAM, &targets));
    for (const addrinfo *at = targets; at; at = at->ai_next) {
        /* Connecting a datagram socket only consults the routing table. */
        MU_SCOPED(mu_fd_drop) int fd = socket(at->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        struct sockaddr_storage source = {0};
        socklen_t size = sizeof source;
        if (fd >= 0 && connect(fd, at->ai_addr, at->ai_addrlen) == 0 &&
            getsockname(fd, (struct sockaddr *)&source, &size) == 0 &&
            format_ip((struct sockaddr *)&source, local))
            return MU_OK;
    }
    return MU_ERROR(MU_UNAVAILABLE, "this machine has no route to %s", remote->host);
}

static mu_status bind_to(const mu_address *address, const char *flag, int *out) {
    MU_SCOPED(addrinfo_drop) addrinfo *places = NULL;
    MU_TRY(resolve(address, SOCK_STREAM, &places));
    MU_SCOPED(mu_fd_drop) int fd = socket(places->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int on = 1;
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(fd, places->ai_addr, places->ai_addrlen) == 0) {
        *out = mu_fd_take(&fd);
        return MU_OK;
    }
    int failure = errno;
    if (failure == EADDRINUSE)
        return MU_ERROR(MU_ALREADY_EXISTS,
                        "cannot listen on %s: port %u is in use; choose another with %s",
                        mu_address_format(address).text, address->port, flag);
    return MU_ERRNO(failure, "cannot listen on %s", mu_address_format(address).text);
}

mu_status mu_address_check_free(const mu_address *address) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    return bind_to(address, "--listen", &fd);
}

mu_status mu_address_listen(mu_address *address, const char *flag, int *out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(bind_to(address, flag, &fd));
    struct sockaddr_in6 bound = {0}; /* IPv4 has its port in the same place */
    socklen_t size = sizeof bound;
    if (listen(fd, SOMAXCONN) != 0 || getsockname(fd, (struct sockaddr *)&bound, &size) != 0)
        return MU_ERRNO(errno, "cannot listen on %s", mu_address_format(address).text);
    address->port = ntohs(bound.sin6_port);
    *out = mu_fd_take(&fd);
    return MU_OK;
}

mu_status mu_address_find_port(uint16_t *out) {
    MU_SCOPED(mu_fd_drop) int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in any = {.sin_family = AF_INET};
    socklen_t size = sizeof any;
    if (fd < 0 || bind(fd, (struct sockaddr *)&any, size) != 0 ||
        getsockname(fd, (struct sockaddr *)&any, &size) != 0)
        return MU_ERRNO(errno, "cannot find a free port");
    *out = ntohs(any.sin_port);
    return MU_OK;
}
