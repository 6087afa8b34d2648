#include "tests/chaos/site.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/path.h"

#define TOLERANCE 1e-4F
#define MOMENTUM 0.5F

static float pattern(size_t index, uint32_t salt, uint32_t turn, uint32_t rank) {
    return (float)(((uint32_t)index + salt + 7919 * turn + 104729 * rank) * 2654435761U >> 22);
}

static void fill(float *values, size_t count, uint32_t salt, uint32_t turn, uint32_t rank) {
    for (size_t i = 0; i < count; i++)
        values[i] = pattern(i, salt, turn, rank);
}

static bool has_pattern(const float *values, size_t count, uint32_t salt, uint32_t turn,
                        uint32_t rank) {
    bool right = true;
    for (size_t i = 0; i < count; i++)
        right &= values[i] == pattern(i, salt, turn, rank);
    return right;
}

static size_t size_of(uint32_t turn) {
    static const size_t usual[] = {1, 1000, 6000, 20000};
    return turn == TURNS / 2 ? LARGEST_SIZE : usual[turn % MU_COUNT(usual)];
}

/* Experts */

enum {
    MOST_PAIRS = LARGEST_SIZE / HIDDEN + 1
};

typedef struct trial {
    struct {
        float rows[ROWS][HIDDEN];
        float outputs[LAYERS][EXPERTS][ROWS][HIDDEN];
    } reference;
    uint32_t rows[MOST_PAIRS], experts[MOST_PAIRS];
    float weights[MOST_PAIRS];
    float output[MOST_PAIRS][HIDDEN], expected[MOST_PAIRS][HIDDEN];
} trial;

static mu_status read_reference(const caller *self, trial *out) {
    mu_path path;
    uint64_t size = 0;
    MU_SCOPED(mu_fd_drop) int file = -1;
    MU_TRY(mu_path_format(&path, "%s/reference", self->folder));
    MU_TRY(mu_file_open(path.text, &file, &size));
    return mu_file_read_at(file, 0, sizeof out->reference, &out->reference);
}

static mu_status exec_once(caller *self, mu_model *model, uint32_t turn, trial *with) {
    bool weighted = turn % 3 == 1;
    const mu_exec exec = {.size = sizeof exec,
                          .layer = roll(self, LAYERS),
                          .dtype = MU_F32,
                          .rows = with->reference.rows,
                          .row_count = ROWS,
                          .pair_rows = with->rows,
                          .pair_experts = with->experts,
                          .weights = weighted ? with->weights : NULL,
                          .pair_count = size_of(turn) / HIDDEN + 1,
                          .output = with->output,
                          .timeout_ms = 1000 * TIMEOUT};
    size_t count = weighted ? ROWS : exec.pair_count;
    memset(with->expected, 0, count * sizeof *with->expected);
    for (size_t i = 0; i < exec.pair_count; i++) {
        uint32_t row = with->rows[i] = roll(self, ROWS);
        uint32_t expert = with->experts[i] = roll(self, EXPERTS);
        with->weights[i] = weighted ? (float)erand48(self->dice) / (float)exec.pair_count : 1;
        for (size_t j = 0; j < HIDDEN; j++)
            with->expected[weighted ? row : i][j] +=
                with->weights[i] * with->reference.outputs[exec.layer][expert][row][j];
    }
    MU_TRY(CALL(self, "exec", mu_model_exec(model, &exec)));
    bool right = true;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < HIDDEN; j++)
            right &= fabsf(with->output[i][j] - with->expected[i][j]) <= TOLERANCE;
    check(self, right, "layer", exec.layer);
    return MU_OK;
}

/* Straight to the workers, where Python goes through the coordinator. */
mu_status call_experts(caller *self, mu_cluster *cluster) {
    MU_SCOPED(mu_free_drop) trial *with = NULL;
    MU_SCOPED(mu_model_drop) mu_model *model = NULL;
    MU_TRY(MU_NEW(with));
    MU_TRY(read_reference(self, with));
    MU_TRY(CALL(self, "open", mu_model_open(cluster, "tiny", NULL, &model)));
    for (uint32_t turn = 0; turn < TURNS; turn++, take_pause(self))
        MU_TRY(exec_once(self, model, turn, with));
    return MU_OK;
}

/* Collectives */

static mu_status join(caller *self, mu_cluster *cluster, mu_communicator **out, uint32_t *salt) {
    MU_TRY(CALL(self, "open", mu_communicator_open(cluster, self->job, self->rank, out)));
    *salt = roll(self, INT32_MAX);
    return CALL(self, "collective", mu_allreduce(*out, salt, salt, 1, MU_U32, MU_OP_SUM));
}

/* `values` has room for every rank's. */
static mu_status collect_once(caller *self, mu_communicator *communicator, uint32_t salt,
                              uint32_t turn, float *values) {
    size_t count = size_of(turn);
    float *own = values + self->rank * count;
    bool right = true;
    fill(own, count, salt, turn, self->rank);
    if (turn % 3 == 0) {
        MU_TRY(CALL(self, "collective",
                    mu_allreduce(communicator, own, own, count, MU_F32, MU_OP_SUM)));
        for (size_t i = 0; i < count; i++) {
            for (uint32_t rank = 0; rank < SITES; rank++)
                own[i] -= pattern(i, salt, turn, rank);
            right &= own[i] == 0;
        }
    } else if (turn % 3 == 1) {
        MU_TRY(CALL(self, "collective", mu_allgather(communicator, own, values, count, MU_F32)));
        for (uint32_t rank = 0; rank < SITES; rank++)
            right &= has_pattern(values + rank * count, count, salt, turn, rank);
    } else {
        uint32_t root = salt % SITES;
        MU_TRY(CALL(self, "collective", mu_broadcast(communicator, own, count, MU_F32, root)));
        right = has_pattern(own, count, salt, turn, root);
    }
    check(self, right, "call", turn + 1);
    return MU_OK;
}

mu_status call_collectives(caller *self, mu_cluster *cluster) {
    MU_SCOPED(mu_free_drop) float *values = NULL;
    MU_SCOPED(mu_communicator_drop) mu_communicator *communicator = NULL;
    uint32_t salt = 0;
    MU_TRY(MU_NEW_ARRAY(values, SITES * LARGEST_SIZE));
    MU_TRY(join(self, cluster, &communicator, &salt));
    for (uint32_t turn = 0; turn < TURNS; turn++, take_pause(self))
        MU_TRY(collect_once(self, communicator, salt, turn, values));
    return MU_OK;
}

/* Messages */

typedef struct ring {
    mu_communicator *communicator;
    mu_engine *engine;
    mu_endpoint *before, *after;
    uint32_t salt;
    float outgoing[LARGEST_SIZE], incoming[LARGEST_SIZE];
} ring;

static void leave_ring(ring *self) {
    mu_engine_close(self->engine);
    mu_communicator_close(self->communicator);
    free(self);
}

MU_DEFINE_DROP(ring, leave_ring);
MU_DEFINE_DROP(mu_transfer, mu_transfer_release);

static uint32_t rank_before(const caller *self) {
    return (self->rank + SITES - 1) % SITES;
}

static mu_status pass_once(caller *self, ring *place, uint32_t turn) {
    size_t count = size_of(turn);
    MU_SCOPED(mu_transfer_drop) mu_transfer *send = NULL;
    MU_SCOPED(mu_transfer_drop) mu_transfer *receive = NULL;
    mu_message_info message;
    fill(place->outgoing, count, place->salt, turn, self->rank);
    MU_TRY(mu_tag_send(place->after, turn, place->outgoing, count * sizeof(float), NULL, &send));
    MU_TRY(mu_tag_recv(place->engine, place->before, 0, MU_ANY_TAG, place->incoming,
                       sizeof place->incoming, NULL, &receive));
    MU_TRY(CALL(self, "transfer", mu_transfer_wait(receive, TIMEOUT, &message)));
    check(self,
          message.tag == turn && message.length == count * sizeof(float) &&
              has_pattern(place->incoming, count, place->salt, turn, rank_before(self)),
          "message", turn);
    return CALL(self, "transfer", mu_transfer_wait(send, TIMEOUT, NULL));
}

mu_status pass_messages(caller *self, mu_cluster *cluster) {
    const mu_engine_options options = {sizeof options, self->job, self->rank,
                                       .peer_timeout_s = TIMEOUT};
    MU_SCOPED(ring_drop) ring *place = NULL;
    MU_TRY(MU_NEW(place));
    MU_TRY(join(self, cluster, &place->communicator, &place->salt));
    MU_TRY(CALL(self, "open", mu_engine_open(cluster, &options, &place->engine)));
    MU_TRY(mu_engine_start_thread(place->engine, NULL));
    MU_TRY(mu_endpoint_open_rank(place->engine, rank_before(self), &place->before));
    MU_TRY(mu_endpoint_open_rank(place->engine, (self->rank + 1) % SITES, &place->after));
    for (uint32_t turn = 0; turn < TURNS; turn++, take_pause(self))
        MU_TRY(pass_once(self, place, turn));
    return MU_OK;
}

/* Training */

static float path_at(size_t index, int64_t step) {
    return step > 0 ? pattern(index, 0, (uint32_t)step, 0) : 0;
}

static mu_status step_once(caller *self, mu_trainer *trainer, const float *weights) {
    static const float shard_offsets[SITES] = {1, 2, 4, -7};
    mu_assignment task = {.size = sizeof task};
    MU_TRY(CALL(self, "train", mu_trainer_pull(trainer, &task)));
    int64_t step = (int64_t)task.step;
    float gradient[PARAMETERS];
    bool right = true;
    for (size_t i = 0; i < PARAMETERS; i++) {
        float expected = MOMENTUM * path_at(i, step - 1) - (1 + MOMENTUM) * path_at(i, step);
        right &= weights[i] == expected;
        gradient[i] = path_at(i, step + 1) + expected +
                      shard_offsets[self->rank] * pattern(i, 0, (uint32_t)step, 1);
    }
    check(self, right, "step", task.step);
    const mu_trainer_report report = {sizeof report, .samples = 1};
    return CALL(self, "train", mu_trainer_push(trainer, (const void *[]){gradient}, &report, NULL));
}

mu_status train(caller *self, mu_cluster *cluster) {
    float weights[PARAMETERS] = {0};
    const mu_tensor model = {"w", MU_F32, 1, (uint64_t[]){PARAMETERS}, .data = weights};
    const mu_trainer_options options = {sizeof options,     .name = "site",
                                        .has_shard = true,  .shard = self->rank,
                                        .timeout = TIMEOUT, .patience = PATIENCE};
    MU_SCOPED(mu_trainer_drop) mu_trainer *trainer = NULL;
    MU_TRY(CALL(self, "join", mu_trainer_open(cluster, NULL, &options, &model, 1, &trainer)));
    for (uint32_t turn = 0; turn < TURNS; turn++, take_pause(self))
        MU_TRY(step_once(self, trainer, weights));
    return MU_OK;
}

/* Groups */

enum {
    MEMBERS = 2
};

/* Each member counts its calls, so one that is lost or repeated shows. */
static mu_status count_once(caller *self, mu_group *group, uint32_t turn) {
    mu_result counts[MEMBERS];
    MU_TRY(CALL(self, "execute", mu_group_execute(group, "count", NULL, 0, counts, MEMBERS)));
    bool right = true;
    for (size_t i = 0; i < MEMBERS; i++) {
        right &= strtoul(counts[i].data, NULL, 10) == turn + 1;
        free(counts[i].data);
    }
    check(self, right, "call", turn);
    return MU_OK;
}

mu_status run_group(caller *self, mu_cluster *cluster) {
    mu_path programs;
    mu_path library;
    MU_TRY(mu_path_of_programs(&programs));
    MU_TRY(mu_path_format(&library, "%s/libtest-functions.so", programs.text));
    const mu_group_options options = {sizeof options, .library = library.text,
                                      .num_workers = MEMBERS, .placement = MU_PLACEMENT_SPREAD,
                                      .timeout_s = TIMEOUT};
    MU_SCOPED(mu_group_drop) mu_group *group = NULL;
    MU_TRY(CALL(self, "start", mu_group_create(cluster, &options, &group)));
    for (uint32_t turn = 0; turn < TURNS; turn++, take_pause(self))
        MU_TRY(count_once(self, group, turn));
    return MU_OK;
}
