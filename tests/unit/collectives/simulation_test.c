/* Real clients' rules against a real job's, over connections that delay and break at random. */
#include <string.h>

#include "client/collectives/contribution.h"
#include "collectives/rig.h"
#include "rpc/core.h"

enum {
    SEEDS = 300,
    MOST_RANKS = 5,
    CALLS = 6,
    MOST_VALUES = 70,
    WINDOW = 3,
    PART_BYTES = 32
};

typedef struct flight {
    mu_contribution *contribution;
    uint64_t part;
    caller *at_server; /* NULL while it is on the wire */
} flight;

typedef struct member {
    uint32_t rank;
    uint64_t session;
    size_t counts[CALLS];
    float inputs[CALLS][MOST_VALUES];
    float outputs[CALLS][MOST_RANKS * MOST_VALUES];
    void *gathered[CALLS];
    mu_contribution *contributions[CALLS];
    flight flights[WINDOW];
    size_t flying;
} member;

typedef struct world {
    rig server;
    uint64_t seed;
    uint32_t size;
    mu_collective calls[CALLS];
    member members[MOST_RANKS];
} world;

static uint32_t pick(world *self, uint32_t bound) {
    return (uint32_t)((test_random(&self->seed) >> 32) * bound >> 32);
}

static void plan_call(world *self, size_t index, const mu_pb_job_terms *terms) {
    mu_collective *call = &self->calls[index];
    *call = (mu_collective){.method = 1 + pick(self, MU_BARRIER),
                            .dtype = MU_F32,
                            .count = pick(self, MOST_VALUES),
                            .root = pick(self, self->size)};
    for (uint32_t rank = 0; rank < self->size; rank++) {
        member *each = &self->members[rank];
        mu_collective own = *call;
        own.count = call->method == MU_ALLGATHERV ? pick(self, MOST_VALUES) : call->count;
        for (size_t i = 0; i < own.count; i++)
            each->inputs[index][i] = (float)pick(self, 1000) / (float)(1 + pick(self, 1000));
        /* In place, which a resend must survive. */
        memcpy(each->outputs[index], each->inputs[index], sizeof each->inputs[index]);
        own.input = call->method == MU_ALLGATHER ? each->inputs[index] : each->outputs[index];
        own.output = each->outputs[index];
        own.gathered = &each->gathered[index];
        each->rank = rank;
        each->counts[index] = own.count;
        assert_ok(mu_contribution_create(&own, terms, rank, index, &each->contributions[index]));
    }
}

static void launch(member *sender) {
    for (size_t i = 0; i < CALLS; i++) {
        mu_contribution *contribution = sender->contributions[i];
        while (contribution->sent < contribution->parts && sender->flying < WINDOW)
            sender->flights[sender->flying++] = (flight){contribution, contribution->sent++, NULL};
        if (contribution->sent < contribution->parts || !contribution->sized)
            return;
    }
}

static void deliver_request(world *self, member *sender) {
    const flight *oldest = sender->flights;
    for (flight *next = sender->flights; next < sender->flights + sender->flying; next++) {
        if (next->at_server)
            continue;
        mu_piece piece = {.rank = sender->rank,
                          .client = sender->rank + 1,
                          .session = sender->session,
                          .acknowledged = {oldest->contribution->sequence, oldest->part}};
        assert_ok(mu_contribution_cut(next->contribution, next->part, &piece));
        next->at_server = rig_send(&self->server, piece);
        return;
    }
}

static void deliver_reply(member *receiver, size_t index) {
    flight *landing = &receiver->flights[index];
    if (index >= receiver->flying || !landing->at_server || !landing->at_server->answered)
        return;
    const mu_waiter *answer = &landing->at_server->waiter;
    assert_ok(answer->status);
    receiver->session = answer->session_id;
    const mu_codec *codec = &mu_collective_reply_codec;
    MU_SCOPED(grpc_byte_buffer_drop) grpc_byte_buffer *bytes = NULL;
    void *reply = NULL;
    assert_ok(codec->encode(
        &(mu_collective_reply){.at = answer->at, .data = answer->result, .sizes = answer->sizes},
        &bytes));
    assert_ok(codec->decode(codec, bytes, &reply));
    assert_ok(mu_contribution_absorb(landing->contribution, reply));
    codec->release(reply);
    memmove(landing, landing + 1, (--receiver->flying - index) * sizeof *landing);
}

/* The server may or may not notice. */
static void cut_connection(member *victim, bool noticed) {
    for (size_t i = 0; i < victim->flying; i++) {
        caller *orphan = MU_TAKE(victim->flights[i].at_server);
        if (orphan && noticed)
            rig_withdraw(orphan);
    }
}

static bool advance(world *self) {
    bool busy = false;
    for (uint32_t rank = 0; rank < self->size; rank++) {
        launch(&self->members[rank]);
        busy |= self->members[rank].flying > 0;
    }
    member *chosen = &self->members[pick(self, self->size)];
    uint32_t event = pick(self, 20);
    if (event == 0)
        cut_connection(chosen, pick(self, 2));
    else if (event < 10)
        deliver_request(self, chosen);
    else
        deliver_reply(chosen, pick(self, WINDOW));
    return busy;
}

static size_t expect(const world *self, size_t index, float *out) {
    const mu_collective *call = &self->calls[index];
    size_t count = 0;
    for (uint32_t rank = 0; rank < self->size && call->method != MU_BARRIER; rank++) {
        const member *each = &self->members[rank];
        for (size_t i = 0; i < each->counts[index]; i++) {
            if (call->method == MU_ALLREDUCE && rank > 0)
                out[i] += each->inputs[index][i];
            else if (call->method != MU_BROADCAST || rank == call->root)
                out[count++] = each->inputs[index][i];
        }
    }
    return count;
}

static void check_call(world *self, size_t index) {
    float expected[MOST_RANKS * MOST_VALUES] = {0};
    size_t count = expect(self, index, expected);
    for (uint32_t rank = 0; rank < self->size; rank++) {
        member *each = &self->members[rank];
        assert_true(mu_contribution_is_done(each->contributions[index]));
        assert_memory_equal(each->gathered[index] ? each->gathered[index] : each->outputs[index],
                            expected, count * sizeof *expected);
        free(each->gathered[index]);
        mu_contribution_destroy(each->contributions[index]);
    }
}

TEST(results_are_right_and_memory_is_bounded_whatever_the_network_does) {
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        world self = {.seed = seed};
        self.size = 1 + pick(&self, MOST_RANKS);
        rig_open(&self.server, self.size, NULL);
        mu_pb_job_terms terms =
            MU_PB(job_terms, .settings = &MU_PB(job_settings, .world_size = self.size),
                  .head_bytes = 4 << pick(&self, 4), .part_bytes = PART_BYTES,
                  .gather_part_bytes = PART_BYTES / 2);
        for (size_t i = 0; i < CALLS; i++)
            plan_call(&self, i, &terms);
        for (size_t steps = 0; advance(&self); steps++) {
            assert_true(steps < 100000);
            assert_true(self.server.own_budget.used < 32 * MU_KIB);
        }
        for (size_t i = 0; i < CALLS; i++)
            check_call(&self, i);
        assert_int_equal(mu_job_counters(self.server.job)->calls, CALLS);
        assert_int_equal(mu_job_counters(self.server.job)->failures, 0);
        rig_close(&self.server);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_right_and_memory_is_bounded_whatever_the_network_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
