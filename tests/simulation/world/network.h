/* Connections between hosts. As under TLS, what arrives is in order and comes once; but it may be
 * late, and a connection may break at any packet, at one end long before the other. So a request
 * whose reply was lost is sent again, and the first may even arrive after the second. */
#ifndef SIM_WORLD_NETWORK_H
#define SIM_WORLD_NETWORK_H

#include "base/address.h"
#include "world/kernel.h"

enum {
    SIM_MAX_HOSTS = 16
};

/* A connection that hears nothing for this long is dropped. */
#define SIM_KEEPALIVE (40 * MU_SECOND)

typedef struct sim_weather {
    uint32_t break_odds; /* for each packet */
    mu_time longest_delay;
} sim_weather;

void sim_set_weather(sim_weather weather);

mu_address_text sim_address_of(unsigned host, uint16_t port);

/* These three live inside their owners. */
typedef struct sim_listener {
    mu_list link;
    sim_process *process;
    uint16_t port;
} sim_listener;

typedef struct sim_socket {
    void (*broken)(struct sim_socket *socket, const char *cause);

    mu_list link;
    struct sim_socket *peer;
    unsigned host;
    uint16_t port;
    sim_process *process;   /* NULL until a server's end is accepted */
    sim_listener *listener; /* that accepted it */
    bool closed;
    mu_list incoming;
    sim_alarm arrival, keepalive;
} sim_socket;

typedef struct sim_packet {
    void (*arrive)(struct sim_packet *packet, sim_socket *socket);
    mu_list link;
    mu_time due;
} sim_packet;

/* It leaves by its link. */
void sim_listen(sim_listener *listener, const char *address);

void sim_connect(sim_socket *client, sim_socket *server, const char *address);
void sim_send(const sim_socket *from, sim_packet *packet);

/* `broken` runs here now, and at the peer after all that was sent. */
void sim_close(sim_socket *socket, const char *cause);
void sim_close_accepted(const sim_listener *listener);

/* Of a process that has ended. If `silently`, as at a power loss, its peers find out late. */
void sim_close_all(const sim_process *process, bool silently);

/* Nothing passes between the hosts in `side`, a bit for each, and the others. */
void sim_partition(unsigned side, mu_time until);

#endif
