#include "rpc/proxy.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "trust/base64.h"

#define THIS_MACHINE "localhost, 127.0.0.0/8, ::1, 0.0.0.0, ::"
#define SPACE " \t\n\v\f\r"

enum {
    HTTP_PORT = 80,
    IPV4_BITS = 32,
    IPV6_BITS = 128
};

typedef struct spellings {
    const char *lower, *upper;
} spellings;

static const spellings proxy_variables[] = {{"grpc_proxy", "GRPC_PROXY"},
                                            {"https_proxy", "HTTPS_PROXY"},
                                            {"http_proxy", "HTTP_PROXY"},
                                            {0}};
static const spellings exemption_variables[] = {
    {"no_grpc_proxy", "NO_GRPC_PROXY"}, {"no_proxy", "NO_PROXY"}, {0}};

static bool has_value(const char *variable) {
    const char *value = getenv(variable);
    return value && value[strspn(value, SPACE)];
}

/* The first that has a value, or NULL. As in gRPC, an empty one in lower case ends the search. */
static const char *choose_variable(const spellings *choices) {
    for (; choices->lower; choices++) {
        if (has_value(choices->lower))
            return choices->lower;
        if (has_value(choices->upper))
            return choices->upper;
        if (getenv(choices->lower))
            break;
    }
    return NULL;
}

bool mu_proxy_is_named(void) {
    return choose_variable(proxy_variables) != NULL;
}

/* Returns the width of `text`'s kind of address, or 0 if it is none. IPv4 is mapped into IPv6. */
static unsigned parse_ip(const char *text, struct in6_addr *out) {
    *out = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
    if (inet_pton(AF_INET, text, &out->s6_addr[12]) == 1)
        return IPV4_BITS;
    return inet_pton(AF_INET6, text, out) == 1 ? IPV6_BITS : 0;
}

/* With no `prefix` length, the range is the one address. */
static bool is_in_range(const char *host, const char *network, const char *prefix) {
    struct in6_addr ip;
    struct in6_addr base;
    unsigned width = parse_ip(network, &base);
    uint64_t bits = width;
    if (!width || !parse_ip(host, &ip) || (prefix && mu_failed(mu_parse_count(prefix, &bits))) ||
        bits > width)
        return false;
    for (unsigned bit = 0; bit < IPV6_BITS - width + bits; bit++)
        if ((ip.s6_addr[bit / CHAR_BIT] ^ base.s6_addr[bit / CHAR_BIT]) & (0x80 >> bit % CHAR_BIT))
            return false;
    return true;
}

static size_t length_without_root(const char *name) {
    return strlen(name) - mu_text_ends_with(name, ".");
}

static bool is_in_domain(const char *host, const char *domain) {
    size_t host_length = length_without_root(host);
    size_t length = length_without_root(domain);
    if (length == 0 || length > host_length)
        return false;
    const char *tail = host + host_length - length;
    return strncasecmp(tail, domain, length) == 0 && (tail == host || tail[-1] == '.');
}

static bool entry_covers(char *entry, const mu_address *target) {
    if (mu_text_equal(entry, "*"))
        return true;
    char *prefix = entry;
    strsep(&prefix, "/");
    if (prefix)
        return is_in_range(target->host, entry, prefix);
    entry += mu_text_starts_with(entry, "*.") ? 2 : *entry == '.';
    mu_address listed;
    if (mu_failed(mu_address_parse(entry, target->port, &listed)) || listed.port != target->port)
        return false;
    return mu_host_is_ip(target->host) ? is_in_range(target->host, listed.host, NULL)
                                       : is_in_domain(target->host, listed.host);
}

static bool list_covers(const char *list, const mu_address *target) {
    while (list && *(list += strspn(list, "," SPACE))) {
        size_t length = strcspn(list, "," SPACE);
        mu_address_text entry = {""};
        mu_text_append(entry.text, sizeof entry.text, "%.*s", (int)length, list);
        if (entry_covers(entry.text, target))
            return true;
        list += length;
    }
    return false;
}

bool mu_proxy_exempts(const mu_address *target) {
    const char *variable = choose_variable(exemption_variables);
    return list_covers(THIS_MACHINE, target) || (variable && list_covers(getenv(variable), target));
}

/* In place. Returns the new size, as a byte may be zero. A stray '%' stands for itself. */
static size_t percent_decode(char *text) {
    size_t size = 0;
    for (const char *at = text; *at; size++) {
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            text[size] = (char)strtoul((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 3;
        } else {
            text[size] = *at++;
        }
    }
    return size;
}

static mu_status write_header(const char *user_and_password, char **out) {
    MU_SCOPED(mu_free_drop) char *pair = NULL;
    MU_SCOPED(mu_free_drop) char *digits = NULL;
    MU_TRY(mu_text_format(&pair, "%s%s", user_and_password,
                          strchr(user_and_password, ':') ? "" : ":"));
    MU_TRY(mu_base64_encode(pair, percent_decode(pair), &digits));
    return mu_text_format(out, "Proxy-Authorization:Basic %s", digits);
}

/* Spoils `url`. */
static mu_status parse_url(char *url, mu_proxy *out) {
    char *colon = strchr(url, ':');
    if (colon && mu_text_starts_with(colon, "://")) {
        *colon = '\0';
        if (strcasecmp(url, "http") != 0)
            return MU_ERROR(MU_UNAVAILABLE, "only an http:// proxy is supported");
        url = colon + strlen("://");
    }
    /* The last, so that a password needs no escaping. */
    char *at = strrchr(url, '@');
    char *place = at ? at + 1 : url;
    place[strcspn(place, "/")] = '\0';
    mu_address address;
    if (mu_failed(mu_address_parse(place, HTTP_PORT, &address)) || !*address.host || !address.port)
        return MU_ERROR(MU_UNAVAILABLE, "it is not of the form http://[USER:PASSWORD@]HOST:PORT");
    out->address = mu_address_format(&address);
    if (!at || at == url)
        return MU_OK;
    *at = '\0';
    return write_header(url, &out->header);
}

mu_status mu_proxy_read(mu_proxy *out) {
    *out = (mu_proxy){.variable = choose_variable(proxy_variables)};
    if (!out->variable)
        return MU_OK;
    MU_SCOPED(mu_free_drop) char *url = NULL;
    MU_TRY(mu_text_format(&url, "%s", getenv(out->variable)));
    mu_text_trim(url);
    return mu_within(parse_url(url, out), "cannot use the proxy in %s", out->variable);
}

void mu_proxy_clear(mu_proxy *proxy) {
    free(proxy->header);
    *proxy = (mu_proxy){0};
}
