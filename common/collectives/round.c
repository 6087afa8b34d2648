#include "collectives/round.h"

#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "kernels/reduce.h"
#include "tensor/dtype.h"

/* A reply has a few bytes around its result, and protobuf stops at 2 GiB. */
#define MAX_RESULT_BYTES ((size_t)INT32_MAX - 64 * MU_KIB)

/* XGBoost's clients never resend, so only a cheap result is kept in case another does. */
#define MAX_KEPT_FEDERATED_BYTES MU_MIB

size_t mu_round_overhead(uint32_t world_size) {
    return sizeof(mu_round) + world_size * sizeof(mu_round_input);
}

mu_status mu_round_create(mu_position at, uint32_t world_size, mu_account *account,
                          mu_round **out) {
    mu_round *round = mu_allocate(1, mu_round_overhead(world_size));
    MU_TRY(mu_allocated(round));
    *round = (mu_round){.at = at, .account = account, .world_size = world_size};
    mu_account_charge(account, &round->cost, mu_round_overhead(world_size));
    *out = round;
    return MU_OK;
}

static void release_inputs(mu_round *round) {
    for (uint32_t rank = 0; rank < round->world_size; rank++)
        mu_blob_release(MU_TAKE(round->ranks[rank].data));
}

void mu_round_destroy(mu_round *round) {
    mu_list_remove(&round->link);
    mu_account_charge(round->account, &round->cost, 0);
    release_inputs(round);
    mu_blob_release(round->result);
    mu_blob_release(round->sizes);
    free(round);
}

size_t mu_round_list(const mu_round *round, bool arrived, uint32_t *ranks) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < round->world_size; rank++)
        if (round->ranks[rank].arrived == arrived)
            ranks[count++] = rank;
    return count;
}

static bool shapes_are_equal(const mu_call_shape *a, const mu_call_shape *b) {
    return a->method == b->method && a->dtype == b->dtype && a->op == b->op && a->root == b->root &&
           a->sized == b->sized && a->size == b->size && a->cut == b->cut &&
           (!a->cut || a->length == b->length);
}

/* Ranks that sent the same are named together. */
static mu_status describe_dispute(const mu_round *round) {
    uint32_t untold[MU_MAX_WORLD_SIZE];
    uint32_t alike[MU_MAX_WORLD_SIZE];
    char text[sizeof(mu_status)] = "";
    size_t count = mu_round_list(round, true, untold);
    while (count > 0 && strlen(text) + 1 < sizeof text) {
        const mu_call_shape *shape = &round->ranks[untold[0]].shape;
        size_t same = 0;
        for (size_t i = 0; i < count; i++) {
            if (shapes_are_equal(shape, &round->ranks[untold[i]].shape))
                alike[same++] = untold[i];
            else
                untold[i - same] = untold[i];
        }
        count -= same;
        mu_text_append(text, sizeof text, "%s%s sent %s", *text ? "; " : "",
                       mu_format_ranks(alike, same).text, mu_call_shape_describe(shape).text);
    }
    return MU_ERROR(MU_INVALID_ARGUMENT, "the ranks disagree: %s", text);
}

static void count_in(mu_round *round, const mu_call_shape *shape) {
    if (round->arrived++ == 0)
        round->agreed = *shape;
    else if (!mu_call_shape_merge(&round->agreed, shape))
        round->disputed = true;
}

static uint64_t digest_of(mu_blob *data, size_t length) {
    return XXH3_64bits(mu_blob_data(data), length);
}

static bool has_same_data(const mu_round *round, const mu_round_input *first, mu_blob *data) {
    size_t length = first->shape.length;
    /* A streamed piece has been matched to its client, who does not change its mind. */
    if (first->manner == MU_STREAMED || length == 0)
        return true;
    return round->finished ? digest_of(data, length) == first->digest
                           : memcmp(first->data->data, data->data, length) == 0;
}

mu_status mu_round_check_repeat(const mu_round *round, const mu_piece *piece) {
    const mu_round_input *first = &round->ranks[piece->rank];
    mu_call_shape shape;
    MU_TRY(mu_call_shape_of(piece, round->world_size, &shape));
    if (!shapes_are_equal(&first->shape, &shape))
        return MU_ERROR(MU_ABORTED, "two clients claim rank %u: one sent %s, and the other %s",
                        piece->rank, mu_call_shape_describe(&first->shape).text,
                        mu_call_shape_describe(&shape).text);
    if (!has_same_data(round, first, piece->data))
        return MU_ERROR(MU_ABORTED, "two clients claim rank %u: each sent %s, with different data",
                        piece->rank, mu_call_shape_describe(&shape).text);
    return MU_OK;
}

mu_status mu_round_add(mu_round *round, const mu_piece *piece) {
    if (round->ranks[piece->rank].arrived)
        return mu_round_check_repeat(round, piece);
    mu_call_shape shape;
    MU_TRY(mu_call_shape_of(piece, round->world_size, &shape));
    mu_account *account = round->account;
    if (!mu_account_has_room(account, shape.length))
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "rank %u sent %s, but the job holds %s and may hold %s: send less at once, "
                        "or raise the server's --collective-memory",
                        piece->rank, mu_format_bytes(shape.length).text,
                        mu_format_bytes(account->held).text,
                        mu_format_bytes(mu_account_limit(account)).text);
    mu_account_charge(account, &round->cost, round->cost + shape.length);
    round->ranks[piece->rank] = (mu_round_input){
        .arrived = true,
        .manner = piece->manner,
        .shape = shape,
        .data = shape.length ? mu_blob_share(piece->data) : NULL,
    };
    count_in(round, &shape);
    return round->disputed ? describe_dispute(round) : MU_OK;
}

void mu_round_remove(mu_round *round, uint32_t rank) {
    mu_round_input *gone = &round->ranks[rank];
    mu_account_charge(round->account, &round->cost, round->cost - gone->shape.length);
    mu_blob_release(gone->data);
    *gone = (mu_round_input){0};
    round->arrived = 0;
    round->disputed = false;
    for (uint32_t i = 0; i < round->world_size; i++)
        if (round->ranks[i].arrived)
            count_in(round, &round->ranks[i].shape);
}

static mu_status reduce(mu_round *round, const mu_kernels *kernels) {
    const mu_call_shape *shape = &round->agreed;
    if (shape->length == 0)
        return MU_OK;
    const void *inputs[MU_MAX_WORLD_SIZE];
    for (uint32_t rank = 0; rank < round->world_size; rank++)
        inputs[rank] = round->ranks[rank].data->data;
    round->result = mu_blob_share(round->ranks[0].data);
    mu_reduce(kernels, &(mu_reduction){
                           .dtype = shape->dtype,
                           .op = shape->op,
                           .inputs = inputs,
                           .input_count = round->world_size,
                           .count = shape->length / mu_dtype_lookup(shape->dtype)->bytes,
                           .out = round->result->data,
                       });
    return MU_OK;
}

static mu_status list_sizes(mu_round *round) {
    MU_TRY(mu_blob_create(round->world_size * sizeof(uint64_t), &round->sizes));
    uint64_t *sizes = mu_blob_data(round->sizes);
    for (uint32_t rank = 0; rank < round->world_size; rank++)
        sizes[rank] = round->ranks[rank].shape.size;
    return MU_OK;
}

static mu_status gather(mu_round *round) {
    size_t total = 0;
    for (uint32_t rank = 0; rank < round->world_size; rank++)
        total += round->ranks[rank].shape.length;
    if (total > MAX_RESULT_BYTES)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the result takes %zu bytes, and a reply holds at most %zu bytes", total,
                        MAX_RESULT_BYTES);
    MU_TRY(mu_blob_create(total, &round->result));
    unsigned char *to = round->result->data;
    for (uint32_t rank = 0; rank < round->world_size; rank++) {
        const mu_blob *data = round->ranks[rank].data;
        if (data)
            to = mempcpy(to, data->data, data->size);
    }
    return round->agreed.method == MU_ALLGATHERV && round->at.part == 0 ? list_sizes(round) : MU_OK;
}

static mu_status compute(mu_round *round, const mu_kernels *kernels) {
    switch (round->agreed.method) {
    case MU_ALLREDUCE:
        return reduce(round, kernels);
    case MU_ALLGATHER:
    case MU_ALLGATHERV:
        return gather(round);
    case MU_BROADCAST:
        round->result = mu_blob_share(round->ranks[round->agreed.root].data);
        return MU_OK;
    default:
        return MU_OK;
    }
}

mu_status mu_round_finish(mu_round *round, const mu_kernels *kernels) {
    bool cheap = round->cost / round->world_size <= MAX_KEPT_FEDERATED_BYTES;
    for (uint32_t rank = 0; rank < round->world_size; rank++) {
        mu_round_input *each = &round->ranks[rank];
        each->acknowledged = each->manner == MU_FEDERATED && !cheap;
        round->unacknowledged += !each->acknowledged;
        if (each->manner != MU_STREAMED && !each->acknowledged)
            each->digest = digest_of(each->data, each->shape.length);
    }
    MU_TRY(compute(round, kernels));
    release_inputs(round);
    mu_account_charge(round->account, &round->cost,
                      mu_round_overhead(round->world_size) + mu_blob_size(round->result));
    round->finished = true;
    return MU_OK;
}

void mu_round_acknowledge(mu_round *round, uint32_t rank) {
    round->unacknowledged -= !round->ranks[rank].acknowledged;
    round->ranks[rank].acknowledged = true;
}
