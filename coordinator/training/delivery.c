#include "coordinator/training/delivery.h"

#include <inttypes.h>

#include "coordinator/training/run.h"

struct mu_delivery {
    mu_seat *seat;
    mu_delivery **current; /* NULL once it is abandoned */
    mu_status reason;
    uint64_t id;
    mu_pb_push_header *header;
    size_t parts, received, pending;

    /* The intake's while a part is pending. The first weights have a layout and no push. */
    mu_push *push;
    mu_layout layout;
    mu_parts weights;
    bool spoiled;
};

typedef struct arrival {
    mu_chore chore;
    mu_delivery *delivery;
    mu_request *request;
    const mu_push_request *message;
} arrival;

static void destroy(mu_delivery *delivery) {
    mu_push_drop(&delivery->push);
    mu_parts_clear(&delivery->weights);
    mu_layout_clear(&delivery->layout);
    mu_pb_drop(&delivery->header);
    free(delivery);
}

MU_DEFINE_DROP(mu_delivery, destroy);

void mu_delivery_abandon(mu_delivery **current, mu_status reason) {
    mu_delivery *delivery = MU_TAKE(*current);
    if (!delivery)
        return;
    delivery->current = NULL;
    delivery->reason = reason;
    if (delivery->pending == 0)
        destroy(delivery);
}

static mu_status keep_weights(mu_delivery *delivery, size_t part, mu_blob *data) {
    MU_TRY(mu_weights_check_part(&delivery->layout, part, data));
    delivery->weights.blobs[part] = mu_blob_share(data);
    return MU_OK;
}

static mu_status store_part(mu_chore *chore) {
    const arrival *part = MU_OWNER(chore, arrival, chore);
    mu_delivery *delivery = part->delivery;
    if (delivery->spoiled)
        return MU_OK;
    mu_status status = delivery->push
                           ? mu_push_add(delivery->push, part->message->data)
                           : keep_weights(delivery, part->message->part, part->message->data);
    delivery->spoiled = mu_failed(status);
    return status;
}

static mu_status complete(mu_delivery *delivery) {
    mu_seat *seat = delivery->seat;
    if (delivery->push)
        return mu_seat_count_push(seat, delivery->id, delivery->header, MU_TAKE(delivery->push));
    return mu_seat_give_weights(seat, &delivery->layout, &delivery->weights);
}

static mu_status conclude_part(mu_delivery *delivery, bool last, mu_status stored) {
    if (!delivery->current)
        return delivery->reason;
    if (!mu_failed(stored) && !last)
        return MU_OK;
    mu_status outcome =
        mu_failed(stored) ? mu_seat_refuse(delivery->seat, stored) : complete(delivery);
    mu_delivery_abandon(delivery->current, outcome);
    return outcome;
}

static void on_stored(mu_chore *chore, mu_status stored) {
    MU_SCOPED(mu_free_drop) arrival *part = MU_OWNER(chore, arrival, chore);
    mu_delivery *delivery = part->delivery;
    uint64_t number = part->message->part;
    bool last = number + 1 == delivery->parts;
    mu_status outcome = conclude_part(delivery, last, stored);
    if (mu_failed(outcome))
        mu_request_fail(part->request, outcome);
    else
        mu_request_reply(part->request, &MU_PB(push_reply, .part = number, .counted = last));
    if (--delivery->pending == 0 && !delivery->current)
        destroy(delivery);
}

static mu_status open_weights(mu_seat *seat, mu_delivery *delivery) {
    if (seat->run->donor != seat)
        return mu_seat_refuse(
            seat, MU_ERROR(MU_ABORTED, "it was not asked for first weights; pull again"));
    MU_TRY(mu_layout_copy_for(&seat->run->settings, &seat->offered, &delivery->layout));
    delivery->parts = mu_layout_parts(&delivery->layout);
    return mu_parts_create(delivery->parts, &delivery->weights);
}

static mu_status begin(mu_seat *seat, mu_delivery **current, const mu_push_request *message) {
    mu_delivery_abandon(current, MU_ERROR(MU_ABORTED, "the trainer has begun another push"));
    if (!message->header || !message->id)
        return mu_seat_refuse(
            seat, MU_ERROR(MU_INVALID_ARGUMENT, "its push needs an id, and a header with part 0"));
    MU_SCOPED(mu_delivery_drop) mu_delivery *delivery = NULL;
    MU_TRY(MU_NEW(delivery));
    *delivery = (mu_delivery){.seat = seat, .current = current, .id = message->id};
    MU_TRY(MU_PB_CLONE(delivery->header, message->header));
    if (message->header->initial) {
        MU_TRY(open_weights(seat, delivery));
    } else {
        MU_TRY(mu_seat_open_push(seat, message->header, &delivery->push));
        delivery->parts = mu_layout_parts(mu_run_layout(seat->run));
    }
    *current = MU_TAKE(delivery);
    return MU_OK;
}

static mu_status check_turn(const mu_delivery *delivery, const mu_push_request *message) {
    if (!delivery || delivery->id != message->id)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "part %" PRIu64 " belongs to no push that it has begun", message->part);
    if (message->part != delivery->received || message->part >= delivery->parts)
        return MU_ERROR(MU_INVALID_ARGUMENT, "it sent part %" PRIu64 " after %zu of a push's %zu",
                        message->part, delivery->received, delivery->parts);
    return MU_OK;
}

mu_status mu_delivery_receive(mu_seat *seat, mu_delivery **current, mu_request *request,
                              const mu_push_request *message) {
    mu_seat_note_traffic(seat, mu_blob_size(message->data), 0);
    if (mu_trainer_has_pushed(seat->trainer, message->id)) {
        mu_request_reply(
            request, &MU_PB(push_reply, .part = message->part, .counted = true, .repeated = true));
        return MU_OK;
    }
    if (message->part == 0)
        MU_TRY(begin(seat, current, message));
    mu_status turn = check_turn(*current, message);
    if (mu_failed(turn))
        return mu_seat_refuse(seat, turn);
    arrival *part = NULL;
    MU_TRY(MU_NEW(part));
    *part = (arrival){{.work = store_part, .done = on_stored}, *current, request, message};
    (*current)->received++;
    (*current)->pending++;
    mu_runner_submit(mu_run_intake(seat->run), &part->chore);
    return MU_OK;
}
