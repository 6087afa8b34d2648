#include "world/network.h"

#include <string.h>

#include "base/text.h"

#define SUBNET "192.0.2."
#define USUAL_DELAY MU_MILLISECOND
#define RESET "Connection reset by peer"

enum {
    DELAY_ODDS = 40,
    FIRST_CLIENT_PORT = 10000
};

static struct {
    sim_weather weather;
    mu_time cut_until[SIM_MAX_HOSTS][SIM_MAX_HOSTS];
    mu_list listeners, sockets;
    uint16_t connections;
} network = {.listeners = {&network.listeners, &network.listeners},
             .sockets = {&network.sockets, &network.sockets}};

void sim_set_weather(sim_weather weather) {
    network.weather = weather;
}

mu_address_text sim_address_of(unsigned host, uint16_t port) {
    mu_address_text address = {SUBNET};
    mu_text_append(address.text, sizeof address.text, "%u:%u", host, port);
    return address;
}

static unsigned parse_address(const char *text, uint16_t *port) {
    mu_address address;
    uint64_t host = 0;
    SIM_MUST(mu_address_parse(text, 0, &address));
    SIM_CHECK(mu_text_starts_with(address.host, SUBNET), "there is no host %s", text);
    SIM_MUST(mu_parse_count(address.host + strlen(SUBNET), &host));
    *port = address.port;
    return (unsigned)host;
}

void sim_listen(sim_listener *listener, const char *address) {
    listener->process = sim_current_process();
    parse_address(address, &listener->port);
    mu_list_append(&network.listeners, &listener->link);
}

static sim_socket *socket_at(const mu_list *link) {
    return MU_OWNER(link, sim_socket, link);
}

static sim_packet *first_packet(const sim_socket *socket) {
    return mu_list_is_empty(&socket->incoming) ? NULL
                                               : MU_OWNER(socket->incoming.next, sim_packet, link);
}

static mu_time cut_until(const sim_socket *socket) {
    return network.cut_until[socket->host][socket->peer->host];
}

static void send_after(const sim_socket *from, sim_packet *packet, mu_time delay) {
    sim_socket *to = from->peer;
    if (to->closed)
        return;
    packet->due = sim_now() + delay;
    if (!first_packet(to))
        sim_alarm_set(&to->arrival, packet->due);
    mu_list_append(&to->incoming, &packet->link);
}

static mu_time usual_delay(void) {
    return sim_span(0, USUAL_DELAY + (sim_one_in(DELAY_ODDS) ? network.weather.longest_delay : 0));
}

void sim_send(const sim_socket *from, sim_packet *packet) {
    if (!from->closed)
        send_after(from, packet, usual_delay());
}

static void on_reset(sim_packet *packet, sim_socket *socket) {
    sim_close(socket, socket->peer->process ? RESET : "Connection refused");
}

static void close_after(sim_socket *socket, const char *cause, mu_time delay) {
    if (socket->closed)
        return;
    socket->closed = true;
    mu_list_remove(&socket->link);
    mu_list_remove(&socket->arrival.link);
    mu_list_remove(&socket->keepalive.link);
    sim_packet *reset = SIM_NEW(sim_packet);
    reset->arrive = on_reset;
    send_after(socket, reset, delay);
    socket->broken(socket, cause);
}

void sim_close(sim_socket *socket, const char *cause) {
    close_after(socket, cause, usual_delay());
}

void sim_close_accepted(const sim_listener *listener) {
    MU_LIST_EACH (at, &network.sockets)
        if (socket_at(at)->listener == listener)
            sim_close(socket_at(at), RESET);
}

void sim_close_all(const sim_process *process, bool silently) {
    MU_LIST_EACH (at, &network.listeners)
        if (MU_OWNER(at, sim_listener, link)->process == process)
            mu_list_remove(at);
    MU_LIST_EACH (at, &network.sockets)
        if (socket_at(at)->process == process)
            close_after(socket_at(at), RESET,
                        silently ? sim_span(0, SIM_KEEPALIVE) : usual_delay());
}

static bool accept_socket(sim_socket *socket) {
    MU_LIST_EACH (at, &network.listeners) {
        sim_listener *listener = MU_OWNER(at, sim_listener, link);
        if (listener->process->host == socket->host && listener->port == socket->port) {
            socket->listener = listener;
            socket->process = listener->process;
        }
    }
    return socket->process;
}

static void deliver(sim_alarm *alarm) {
    sim_socket *socket = MU_OWNER(alarm, sim_socket, arrival);
    if (sim_now() < cut_until(socket)) {
        /* Retransmissions have backed off meanwhile. */
        sim_alarm_set(alarm, cut_until(socket) + sim_span(0, MU_SECOND));
    } else if (!socket->process && !accept_socket(socket)) {
        sim_close(socket, RESET);
    } else if (sim_one_in(network.weather.break_odds)) {
        sim_trace("a connection from host %u breaks at host %u", socket->peer->host, socket->host);
        sim_close(socket, RESET);
    } else {
        sim_packet *packet = MU_OWNER(mu_list_pop(&socket->incoming), sim_packet, link);
        if (first_packet(socket))
            sim_alarm_set(alarm, first_packet(socket)->due);
        packet->arrive(packet, socket);
    }
}

static void give_up(sim_alarm *alarm) {
    sim_close(MU_OWNER(alarm, sim_socket, keepalive), "keepalive watchdog timeout");
}

static void notice_cut(sim_socket *socket) {
    mu_time patience_ends = sim_now() + sim_span(SIM_KEEPALIVE / 2, SIM_KEEPALIVE);
    if (patience_ends < cut_until(socket) && !mu_list_is_linked(&socket->keepalive.link))
        sim_alarm_set(&socket->keepalive, patience_ends);
}

static void open_socket(sim_socket *socket, sim_socket *peer) {
    socket->peer = peer;
    socket->arrival.ring = deliver;
    socket->keepalive.ring = give_up;
    mu_list_init(&socket->incoming);
    mu_list_append(&network.sockets, &socket->link);
    notice_cut(socket);
}

void sim_connect(sim_socket *client, sim_socket *server, const char *address) {
    client->process = sim_current_process();
    client->host = client->process->host;
    client->port = (uint16_t)(FIRST_CLIENT_PORT + network.connections++);
    server->host = parse_address(address, &server->port);
    open_socket(client, server);
    open_socket(server, client);
}

void sim_partition(unsigned side, mu_time until) {
    for (unsigned a = 0; a < SIM_MAX_HOSTS; a++)
        for (unsigned b = 0; b < SIM_MAX_HOSTS; b++)
            if ((side >> a ^ side >> b) & 1)
                network.cut_until[a][b] = MU_MAX(network.cut_until[a][b], until);
    MU_LIST_EACH (at, &network.sockets)
        notice_cut(socket_at(at));
}
