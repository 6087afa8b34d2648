#include "client/groups/mailbox.h"

#include "base/reader.h"
#include "rpc/control.h"

typedef struct letter {
    mu_list link;
    mu_blob *frames;
    bool is_call;
} letter;

static letter *first_letter(const mu_mailbox *box) {
    return mu_list_is_empty(&box->letters) ? NULL : MU_OWNER(box->letters.next, letter, link);
}

static void drop_letter(mu_mailbox *box) {
    letter *first = MU_OWNER(mu_list_pop(&box->letters), letter, link);
    mu_blob_release(first->frames);
    free(first);
    box->offset = 0;
}

/* Takes the result. */
static void settle(mu_future *future, mu_status outcome, mu_result result) {
    if (future->released) {
        free(result.data);
        free(future);
        return;
    }
    future->outcome = outcome;
    future->result = result;
    future->done = true;
}

static mu_future *pop_future(mu_mailbox *box) {
    return MU_OWNER(mu_list_pop(&box->futures), mu_future, link);
}

mu_status mu_mailbox_create(const mu_pb_group_member *member, mu_mailbox **out) {
    MU_SCOPED(mu_mailbox_drop) mu_mailbox *box = NULL;
    MU_TRY(MU_NEW(box));
    mu_list_init(&box->letters);
    mu_list_init(&box->futures);
    MU_TRY(MU_PB_CLONE(box->member, member));
    *out = MU_TAKE(box);
    return MU_OK;
}

void mu_mailbox_destroy(mu_mailbox *box) {
    mu_pb_drop(&box->member);
    free(box);
}

void mu_mailbox_close(mu_mailbox *box, mu_status reason) {
    if (!mu_failed(box->end))
        box->end = reason;
    while (first_letter(box))
        drop_letter(box);
    while (!mu_list_is_empty(&box->futures))
        settle(pop_future(box), box->end, (mu_result){0});
    box->unanswered = 0;
    free(MU_TAKE(box->body));
}

mu_status mu_mailbox_post(mu_mailbox *box, mu_blob *frames, mu_future *future) {
    letter *posted = NULL;
    mu_status status = mu_failed(box->end) ? box->end : MU_NEW(posted);
    if (posted) {
        *posted = (letter){.frames = mu_blob_share(frames), .is_call = future};
        mu_list_append(&box->letters, &posted->link);
    }
    if (!future)
        return mu_failed(box->end) ? MU_OK : status;
    if (posted)
        mu_list_append(&box->futures, &future->link);
    else
        settle(future, status, (mu_result){0});
    return MU_OK;
}

static mu_status blame(const mu_mailbox *box, mu_status failure) {
    return mu_within(failure, "rank %u (pid %u on %s)", box->rank, box->member->pid,
                     box->member->host_name);
}

static mu_status read_failure(const uint8_t *body, size_t size) {
    mu_reader reader = mu_reader_of(body, size);
    uint32_t code = 0;
    MU_TRY(mu_reader_u32(&reader, &code));
    return mu_status_failed(MU_ERROR(mu_code_from_wire(code), "%s", (const char *)reader.at));
}

static void answer(mu_mailbox *box, mu_frame_header header) {
    MU_SCOPED(mu_free_drop) uint8_t *body = MU_TAKE(box->body);
    body[header.size] = '\0';
    box->received = 0;
    box->unanswered--;
    if (header.kind == MU_PB_FRAME_KIND_RESULT)
        settle(pop_future(box), MU_OK, (mu_result){MU_TAKE(body), header.size});
    else
        settle(pop_future(box), blame(box, read_failure(body, header.size)), (mu_result){0});
}

static void fill(mu_mailbox *box, uint8_t *place, size_t wanted, mu_reader *reader) {
    size_t size = MU_MIN(wanted, reader->left);
    memcpy(place, reader->at, size);
    *reader = mu_reader_of(reader->at + size, reader->left - size);
    box->received += size;
}

static mu_status receive_some(mu_mailbox *box, mu_reader *reader) {
    if (box->received < sizeof box->header)
        fill(box, box->header + box->received, sizeof box->header - box->received, reader);
    if (box->received < sizeof box->header)
        return MU_OK;
    mu_frame_header header = mu_frame_header_read(box->header);
    if (box->unanswered == 0 || header.size > SIZE_MAX / 2 ||
        (header.kind != MU_PB_FRAME_KIND_RESULT && header.kind != MU_PB_FRAME_KIND_FAILURE))
        return MU_ERROR(MU_DATA_LOSS, "it wrote to descriptor 3, which is Muster's");
    if (!box->body)
        MU_TRY(mu_allocated(box->body = malloc(header.size + 1)));
    size_t held = box->received - sizeof box->header;
    fill(box, box->body + held, header.size - held, reader);
    if (box->received - sizeof box->header == header.size)
        answer(box, header);
    return MU_OK;
}

void mu_mailbox_receive(mu_mailbox *box, ProtobufCBinaryData bytes) {
    mu_reader reader = mu_reader_of(bytes.data, bytes.len);
    while (reader.left > 0 && !mu_failed(box->end)) {
        mu_status status = receive_some(box, &reader);
        if (mu_failed(status))
            mu_mailbox_close(box, blame(box, status));
    }
}

static bool is_at(const mu_mailbox *box, const mu_blob *frames, size_t offset) {
    return first_letter(box) && first_letter(box)->frames == frames && box->offset == offset;
}

static bool has_room(const mu_mailbox *box, size_t size) {
    return box->untaken + size <= MU_INPUT_WINDOW;
}

static void advance(mu_mailbox *box, size_t size) {
    const letter *first = first_letter(box);
    box->untaken += size;
    box->offset += size;
    if (box->offset < first->frames->size)
        return;
    box->unanswered += first->is_call;
    drop_letter(box);
}

/* Fills `input` with the next chunk for `leader`, if it can go, and counts that as sent. The chunk
 * lies in `*frames`, which the caller releases. */
static bool take_chunk(mu_mailbox *const *boxes, size_t count, const mu_mailbox *leader,
                       mu_pb_member_input *input, mu_blob **frames) {
    if (!first_letter(leader))
        return false;
    mu_blob *wanted = first_letter(leader)->frames;
    size_t offset = leader->offset;
    size_t size = MU_MIN(wanted->size - offset, MU_INPUT_CHUNK);
    if (!has_room(leader, size))
        return false;
    for (size_t i = 0; i < count; i++)
        if (is_at(boxes[i], wanted, offset) && !has_room(boxes[i], size) && !boxes[i]->unanswered)
            return false;
    *frames = mu_blob_share(wanted);
    input->data = (ProtobufCBinaryData){size, wanted->data + offset};
    input->n_keys = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_at(boxes[i], wanted, offset) && has_room(boxes[i], size)) {
            input->keys[input->n_keys++] = boxes[i]->member->key;
            advance(boxes[i], size);
        }
    }
    return true;
}

mu_status mu_mailboxes_send(mu_mailbox *const *boxes, size_t count, mu_input_sender send,
                            void *context) {
    MU_SCOPED(mu_free_drop) uint32_t *keys = NULL;
    MU_TRY(MU_NEW_ARRAY(keys, count));
    mu_pb_member_input input = MU_PB(member_input, .keys = keys);
    /* A chunk may bring a member that has had its turn to its next letter. */
    for (bool sent = true; sent;) {
        sent = false;
        for (size_t i = 0; i < count; i++) {
            MU_SCOPED(mu_blob_drop) mu_blob *frames = NULL;
            if (!take_chunk(boxes, count, boxes[i], &input, &frames))
                continue;
            MU_TRY(send(context, &input));
            sent = true;
        }
    }
    return MU_OK;
}
