#include "rig.h"

#include <string.h>

#include "base/text.h"

static struct {
    void *folder;
    char address[64];
    mu_coordinator *coordinator;
    mu_cluster *admin;
    bool tls;
} site;

void restart_coordinator(void) {
    mu_path state = test_path(&site.folder, "state");
    mu_path log = test_path(&site.folder, "log");
    mu_coordinator_config config = {.size = sizeof config};
    mu_coordinator_default_config(&config);
    config.listen = *site.address ? site.address : "127.0.0.1:0";
    config.state_dir = state.text;
    config.log_file = log.text;
    assert_ok(mu_coordinator_create(&config, &site.coordinator));
    MU_SET_TEXT(site.address, mu_coordinator_address(site.coordinator));
    assert_ok(mu_coordinator_start(site.coordinator));
}

void stop_coordinator(void) {
    mu_coordinator_destroy(MU_TAKE(site.coordinator));
}

int open_site(void **state) {
    (void)state;
    assert_int_equal(make_test_folder(&site.folder), 0);
    restart_coordinator();
    mu_connect_options route = {sizeof route, site.address,
                                .credentials = mu_coordinator_admin(site.coordinator)};
    assert_ok(mu_connect(&route, &site.admin));
    return 0;
}

int close_site(void **state) {
    (void)state;
    mu_cluster_close(site.admin);
    stop_coordinator();
    return remove_test_folder(&site.folder);
}

mu_cluster *admin(void) {
    return site.admin;
}

int use_shared_memory(void **state) {
    (void)state;
    site.tls = false;
    return 0;
}

int use_tls(void **state) {
    (void)state;
    site.tls = true;
    return 0;
}

mu_engine *open_engine(mu_engine_options options) {
    mu_engine *engine = NULL;
    options.size = sizeof options;
    options.tls_only |= site.tls;
    assert_ok(mu_engine_open(site.admin, &options, &engine));
    return engine;
}

mu_engine_info engine_info(mu_engine *engine) {
    mu_engine_info info = {.size = sizeof info};
    assert_ok(mu_engine_get_info(engine, &info));
    return info;
}

mu_endpoint_info endpoint_info(mu_endpoint *endpoint) {
    mu_endpoint_info info = {.size = sizeof info};
    assert_ok(mu_endpoint_get_info(endpoint, &info));
    return info;
}

static void on_connected(void *context, mu_endpoint *endpoint) {
    ((duo *)context)->accepted = endpoint;
}

void duo_dial(duo *self, mu_engine *engine, mu_endpoint **dialled, mu_endpoint **accepted) {
    assert_ok(mu_endpoint_open_address(engine, mu_listener_address(self->listener), dialled));
    AWAIT(engine, self->accepted && endpoint_info(*dialled).connected);
    *accepted = atomic_exchange(&self->accepted, NULL);
}

void duo_open(duo *self, mu_engine_options near, mu_engine_options far) {
    self->near = open_engine(near);
    self->far = open_engine(far);
    assert_ok(mu_engine_start_thread(self->far, NULL));
    mu_listener_options listening = {sizeof listening, "127.0.0.1", 0, on_connected, self};
    assert_ok(mu_listener_open(self->far, &listening, &self->listener));
    duo_dial(self, self->near, &self->to_far, &self->to_near);
    assert_int_equal(endpoint_info(self->to_far).shared_memory,
                     !(site.tls || near.tls_only || far.tls_only));
}

void duo_close(duo *self) {
    assert_ok(mu_engine_close(MU_TAKE(self->near)));
    assert_ok(mu_engine_close(MU_TAKE(self->far)));
}

mu_transfer *start_send(mu_endpoint *to, uint64_t tag, const void *data, size_t size) {
    mu_transfer *transfer = NULL;
    assert_ok(mu_tag_send(to, tag, data, size, NULL, &transfer));
    return transfer;
}

mu_transfer *start_recv(mu_engine *engine, mu_endpoint *from, uint64_t tag, uint64_t mask,
                        void *buffer, size_t capacity) {
    mu_transfer *transfer = NULL;
    assert_ok(mu_tag_recv(engine, from, tag, mask, buffer, capacity, NULL, &transfer));
    return transfer;
}

mu_transfer *start_flush(mu_endpoint *endpoint) {
    mu_transfer *transfer = NULL;
    assert_ok(mu_endpoint_flush(endpoint, NULL, &transfer));
    return transfer;
}

mu_status finish(mu_transfer *transfer, mu_message_info *info) {
    mu_status status = mu_transfer_wait(transfer, PATIENCE, info);
    mu_transfer_release(transfer);
    return status;
}

void deliver(mu_endpoint *to, uint64_t tag, const void *data, size_t size) {
    assert_ok(mu_tag_send(to, tag, data, size, NULL, NULL));
    assert_ok(finish(start_flush(to), NULL));
}

uint8_t *noise(size_t size, uint64_t seed) {
    uint8_t block[4099]; /* a prime, so that a chunk in the wrong place shows */
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (uint8_t)test_random(&seed);
    uint8_t *bytes = NULL;
    assert_ok(MU_NEW_ARRAY(bytes, size));
    for (size_t at = 0; at < size; at += sizeof block)
        memcpy(bytes + at, block, MU_MIN(sizeof block, size - at));
    return bytes;
}

void count_closed(void *context, mu_status status) {
    tally *counter = context;
    counter->status = status;
    counter->thread = pthread_self();
    counter->runs++;
}

void count_done(void *context, mu_status status, const mu_message_info *info) {
    ((tally *)context)->info = *info;
    count_closed(context, status);
}
