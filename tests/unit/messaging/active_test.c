#include "rig.h"

#include <string.h>

static mu_status send_to(mu_endpoint *to, const char *owner, uint64_t id, uint32_t memory,
                         const void *data, size_t size) {
    return mu_active_send(to, &(mu_active_header){sizeof(mu_active_header), owner, id, memory},
                          data, size, NULL, NULL);
}

static mu_transfer *start_active_recv(mu_endpoint *from) {
    mu_transfer *transfer = NULL;
    assert_ok(mu_active_recv(from, NULL, &transfer));
    return transfer;
}

TEST(messages_are_probed_and_received_on_their_endpoint_in_order) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 1);
    DUO(two);
    const size_t sizes[] = {LARGE, 0, 100};
    assert_false(mu_active_probe(two.to_far, NULL));
    for (size_t i = 0; i < MU_COUNT(sizes); i++)
        assert_ok(mu_active_send(two.to_near, NULL, sent, sizes[i], NULL, NULL));
    for (size_t i = 0; i < MU_COUNT(sizes); i++) {
        mu_message_info info;
        AWAIT(two.near, mu_active_probe(two.to_far, &info));
        assert_int_equal(info.length, sizes[i]);
        assert_false(mu_tag_probe(two.near, NULL, 0, MU_ANY_TAG, NULL));
        mu_transfer *receive = start_active_recv(two.to_far);
        assert_ok(mu_transfer_wait(receive, PATIENCE, &info));
        mu_transfer_keep_data(receive);
        mu_transfer_release(receive);
        assert_true(info.length == sizes[i] &&
                    (sizes[i] == 0 || memcmp(info.data, sent, sizes[i]) == 0));
        free(info.data);
    }
}

typedef struct inbox {
    size_t lengths[8];
    atomic_size_t count;
    void *kept;
} inbox;

/* Keeps the first, and answers each. */
static bool take_in(void *context, const mu_message_info *message) {
    inbox *self = context;
    bool keeps = !self->kept;
    if (keeps)
        self->kept = message->data;
    self->lengths[self->count] = message->length;
    self->count++;
    if (message->peer)
        assert_ok(mu_tag_send(message->peer, message->length, NULL, 0, NULL, NULL));
    return keeps;
}

TEST(a_handler_gets_its_own_messages_in_order_even_those_that_came_first) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 2);
    inbox mine = {0};
    inbox others = {0};
    DUO(two);
    assert_ok(mu_active_register(two.far, "app", 2, take_in, &others));
    assert_ok(mu_active_register(two.far, "lib", 1, take_in, &others));
    const size_t sizes[] = {LARGE, 5, LARGE - 1, 6};
    for (size_t i = 0; i < MU_COUNT(sizes); i++) {
        assert_ok(send_to(two.to_far, "app", 1, 0, sent, sizes[i]));
        if (i != 1)
            continue;
        assert_ok(finish(start_send(two.to_far, 9, NULL, 0), NULL));
        assert_ok(finish(start_recv(two.far, NULL, 9, MU_EXACT_TAG, NULL, 0), NULL));
        assert_false(mu_active_probe(two.to_near, NULL));
        assert_ok(mu_active_register(two.far, "app", 1, take_in, &mine));
    }
    assert_ok(finish(start_recv(two.near, NULL, 6, MU_EXACT_TAG, NULL, 0), NULL));
    assert_true(mine.count == MU_COUNT(sizes) && others.count == 0);
    assert_memory_equal(mine.lengths, sizes, sizeof sizes);
    assert_true(memcmp(mine.kept, sent, LARGE) == 0);
    free(mine.kept);
}

TEST(a_handler_gets_what_came_from_a_peer_that_has_left) {
    inbox mine = {0};
    DUO(two);
    assert_ok(send_to(two.to_far, "app", 1, 0, "last", 4));
    mu_endpoint_close(two.to_far);
    AWAIT(two.near, endpoint_info(two.to_near).ended);
    mu_endpoint_close(two.to_near);
    assert_ok(mu_active_register(two.far, "app", 1, take_in, &mine));
    AWAIT(two.near, mine.count == 1);
    assert_memory_equal(mine.kept, "last", 4);
    free(mine.kept);
}

typedef struct arena {
    size_t most;
    atomic_int made, freed;
} arena;

static void *allocate(void *context, size_t size) {
    arena *self = context;
    self->made += size <= self->most;
    return size <= self->most ? malloc(size) : NULL;
}

static void release(void *context, void *data) {
    ((arena *)context)->freed++;
    free(data);
}

TEST(the_sender_names_the_allocator) {
    MU_SCOPED(mu_free_drop) uint8_t *sent = noise(LARGE, 3);
    arena pinned = {.most = LARGE - 1};
    DUO(two);
    assert_ok(mu_active_register_allocator(
        two.near, 7, &(mu_allocator){sizeof(mu_allocator), allocate, release, &pinned}));
    const struct {
        uint32_t named, used;
        size_t size;
    } cases[] = {{7, 7, 10}, {7, 7, LARGE - 1}, {0, 0, 10}, {8, 0, 10}};
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_message_info info;
        assert_ok(send_to(two.to_near, NULL, 0, cases[i].named, sent, cases[i].size));
        assert_ok(finish(start_active_recv(two.to_far), &info));
        assert_int_equal(info.memory, cases[i].used);
    }
    assert_true(pinned.made == 2 && pinned.freed == 2);

    mu_transfer *send = NULL;
    assert_ok(mu_active_send(two.to_near,
                             &(mu_active_header){sizeof(mu_active_header), .memory = 7}, sent,
                             LARGE, NULL, &send));
    assert_fails(finish(start_active_recv(two.to_far), NULL), MU_RESOURCE_EXHAUSTED,
                 "memory kind 7 has no room");
    AWAIT(two.near, mu_transfer_test(send, NULL, NULL));
    assert_fails(finish(send, NULL), MU_ABORTED, "turned the message down");
}

TEST(a_second_handler_or_allocator_is_refused) {
    mu_engine *engine = open_engine((mu_engine_options){0});
    mu_allocator allocator = {sizeof allocator, allocate, release, NULL};
    assert_ok(mu_active_register(engine, "app", 1, take_in, NULL));
    assert_fails(mu_active_register(engine, "app", 1, take_in, NULL), MU_ALREADY_EXISTS,
                 "owner 'app' has a handler with the id 1");
    assert_fails(mu_active_register(engine, "", 1, take_in, NULL), MU_INVALID_ARGUMENT, "owner");
    assert_ok(mu_active_register_allocator(engine, 0, &allocator));
    assert_fails(mu_active_register_allocator(engine, 0, &allocator), MU_ALREADY_EXISTS,
                 "memory kind 0");
    assert_fails(mu_active_register_allocator(engine, 1, NULL), MU_INVALID_ARGUMENT, "allocate");
    assert_ok(mu_engine_close(engine));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        both_ways(messages_are_probed_and_received_on_their_endpoint_in_order),
        both_ways(a_handler_gets_its_own_messages_in_order_even_those_that_came_first),
        both_ways(a_handler_gets_what_came_from_a_peer_that_has_left),
        both_ways(the_sender_names_the_allocator),
        one_way(a_second_handler_or_allocator_is_refused),
    };
    return cmocka_run_group_tests(tests, open_site, close_site);
}
