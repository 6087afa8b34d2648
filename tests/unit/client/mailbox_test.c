#include "support/testing.h"

#include "client/groups/mailbox.h"

typedef struct office {
    mu_mailbox *boxes[2];
    size_t bytes[2], messages;
} office;

static office open_office(void) {
    office self = {0};
    for (uint32_t i = 0; i < 2; i++)
        assert_ok(mu_mailbox_create(&MU_PB(group_member, .key = i), &self.boxes[i]));
    return self;
}

static void close_office(office *self) {
    for (size_t i = 0; i < 2; i++) {
        mu_mailbox_close(self->boxes[i], MU_ERROR(MU_CANCELLED, "closed"));
        mu_mailbox_destroy(self->boxes[i]);
    }
}

static mu_status count_input(void *context, mu_pb_member_input *input) {
    office *self = context;
    self->messages++;
    for (size_t i = 0; i < input->n_keys; i++)
        self->bytes[input->keys[i]] += input->data.len;
    return MU_OK;
}

static void send_mail(office *self) {
    assert_ok(mu_mailboxes_send(self->boxes, 2, count_input, self));
}

/* To the first `count` members. */
static void post(office *self, size_t size, mu_future *futures, size_t count) {
    MU_SCOPED(mu_blob_drop) mu_blob *frames = NULL;
    assert_ok(mu_blob_create(size, &frames));
    for (size_t i = 0; i < count; i++)
        assert_ok(mu_mailbox_post(self->boxes[i], frames, &futures[i]));
    send_mail(self);
}

TEST(members_share_chunks_and_wait_for_each_other_to) {
    mu_future futures[2] = {0};
    MU_SCOPED(close_office) office self = open_office();
    post(&self, 2 * MU_INPUT_WINDOW, futures, 2);
    self.boxes[0]->untaken = 0;
    send_mail(&self);
    assert_int_equal(self.bytes[0], MU_INPUT_WINDOW);
    self.boxes[1]->untaken = 0;
    send_mail(&self);
    assert_true(self.bytes[0] == 2 * MU_INPUT_WINDOW && self.bytes[1] == self.bytes[0]);
    assert_int_equal(self.messages, 2 * MU_INPUT_WINDOW / MU_INPUT_CHUNK);
}

TEST(none_waits_for_a_member_that_is_busy) {
    mu_future futures[3] = {0};
    MU_SCOPED(close_office) office self = open_office();
    post(&self, 20, futures + 2, 1);
    post(&self, 2 * MU_INPUT_WINDOW, futures, 2);
    self.boxes[1]->untaken = 0;
    send_mail(&self);
    assert_true(self.bytes[0] <= MU_INPUT_WINDOW);
    assert_int_equal(self.bytes[1], 2 * MU_INPUT_WINDOW);
}

TEST(answers_are_read_however_they_are_cut_and_a_stray_one_closes_the_box) {
    uint8_t bytes[3 * MU_FRAME_HEADER_BYTES + 3] = {0};
    mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_RESULT, 3}, bytes);
    bytes[MU_FRAME_HEADER_BYTES + 2] = 7;
    for (size_t i = 1; i < 3; i++)
        mu_frame_header_write((mu_frame_header){MU_PB_FRAME_KIND_RESULT, 0},
                              bytes + i * MU_FRAME_HEADER_BYTES + 3);
    for (size_t piece = 1; piece <= sizeof bytes; piece++) {
        mu_future futures[2] = {0};
        MU_SCOPED(close_office) office self = open_office();
        post(&self, 20, futures, 1);
        post(&self, 20, futures + 1, 1);
        for (size_t at = 0; at < sizeof bytes; at += piece)
            mu_mailbox_receive(self.boxes[0],
                               (ProtobufCBinaryData){MU_MIN(piece, sizeof bytes - at), bytes + at});
        assert_true(futures[0].done && futures[1].done && futures[1].result.size == 0);
        assert_int_equal(futures[0].result.size, 3);
        assert_memory_equal(futures[0].result.data, "\0\0\7", 4);
        assert_fails(self.boxes[0]->end, MU_DATA_LOSS, "descriptor 3");
        free(futures[0].result.data);
        free(futures[1].result.data);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_share_chunks_and_wait_for_each_other_to),
        cmocka_unit_test(none_waits_for_a_member_that_is_busy),
        cmocka_unit_test(answers_are_read_however_they_are_cut_and_a_stray_one_closes_the_box),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
