/* The HTTP CONNECT proxy that the environment names, by the rules in docs/networks.md.
 * python/muster/_proxy.py is its twin, and tests/unit/rpc/proxy_cases.json holds both to them. */
#ifndef MU_RPC_PROXY_H
#define MU_RPC_PROXY_H

#include "base/address.h"

/* Zeroed is no proxy. */
typedef struct mu_proxy {
    const char *variable; /* the one that named it */
    mu_address_text address;
    char *header; /* "Proxy-Authorization:Basic ...", or NULL; owned */
} mu_proxy;

bool mu_proxy_is_named(void);

/* Whether `target` is this machine, or is listed in no_proxy. */
bool mu_proxy_exempts(const mu_address *target);

/* Leaves `out` zeroed if none is named. A failure quotes nothing of the variable's value, any part
 * of which may be a password. */
MU_MUST_USE mu_status mu_proxy_read(mu_proxy *out);

/* Suits MU_SCOPED. */
void mu_proxy_clear(mu_proxy *proxy);

#endif
