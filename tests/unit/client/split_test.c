#include "support/testing.h"

#include <string.h>

#include "client/choice.h"
#include "client/split.h"

enum {
    HIDDEN = 3,
    EXPERTS = 6,
    SHARES = 3,
    MAX_ROWS = 9,
    MAX_PAIRS = 20
};

/* One sparse layer, number 1. Share s holds the experts that leave s when divided by three, and
 * with two replicas those of the next share too. */
static mu_routes *make_routes(uint32_t replicas) {
    uint32_t experts[SHARES][4];
    mu_pb_layer_experts layers[SHARES];
    mu_pb_layer_experts *assignments[SHARES];
    mu_pb_share shares[SHARES];
    mu_pb_share *pointers[SHARES];
    char *ids[] = {"w0", "w1", "w2"};
    for (uint32_t s = 0; s < SHARES; s++) {
        for (uint32_t i = 0; i < 4; i++)
            experts[s][i] = (s + i / 2) % SHARES + i % 2 * SHARES;
        layers[s] = MU_PB(layer_experts, .layer = 1, .n_experts = 2 * (size_t)replicas,
                          .experts = experts[s]);
        assignments[s] = &layers[s];
        shares[s] = MU_PB(share, .worker_id = ids[s], .live = true, .n_assignments = 1,
                          .assignments = &assignments[s]);
        pointers[s] = &shares[s];
    }
    mu_pb_manifest manifest =
        MU_PB(manifest, .fingerprint = "f", .model_type = "t", .hidden_size = HIDDEN,
              .inner_size = 1, .dtype = MU_PB_DATA_TYPE_F32, .layers = 2, .n_sparse_layers = 1,
              .sparse_layers = (uint32_t[]){1}, .experts_per_layer = EXPERTS);
    mu_routes *routes = NULL;
    assert_ok(mu_routes_create(&MU_PB(model, .name = "m", .manifest = &manifest, .replicas = 1,
                                      .n_shares = SHARES, .shares = pointers),
                               &routes));
    return routes;
}

/* Small whole numbers, so that every order of summing gives the same bits. */
static mu_exec_request make_request(size_t rows, size_t pairs, bool weighted, uint64_t *seed) {
    float values[MAX_ROWS * HIDDEN];
    float weights[MAX_PAIRS];
    uint32_t pair_rows[MAX_PAIRS];
    uint32_t pair_experts[MAX_PAIRS];
    for (size_t i = 0; i < rows * HIDDEN; i++)
        values[i] = (float)(test_random(seed) % 100);
    for (size_t i = 0; rows > 0 && i < pairs; i++) {
        pair_rows[i] = (uint32_t)(test_random(seed) % rows);
        pair_experts[i] = (uint32_t)(test_random(seed) % EXPERTS);
        weights[i] = (float)(1 + test_random(seed) % 9);
    }
    mu_exec_request request = {
        .layer = 1, .rows = {MU_F32, 2, {rows, HIDDEN}, NULL}, .weighted = weighted};
    assert_ok(mu_blob_copy(values, rows * HIDDEN * sizeof(float), &request.rows.data));
    assert_ok(mu_blob_copy(pair_rows, pairs * sizeof(uint32_t), &request.pair_rows));
    assert_ok(mu_blob_copy(pair_experts, pairs * sizeof(uint32_t), &request.pair_experts));
    assert_ok(mu_blob_copy(weights, weighted ? pairs * sizeof(float) : 0, &request.weights));
    return request;
}

/* A worker whose expert e multiplies by e + 1. */
static mu_exec_reply compute(const mu_routes *routes, const mu_exec_request *request) {
    mu_exec_sizes sizes;
    assert_ok(mu_exec_check(request, "m", &routes->manifest, &sizes));
    const float *rows = mu_blob_data(request->rows.data);
    const float *weights = mu_blob_data(request->weights);
    const uint32_t *pair_rows = mu_blob_data(request->pair_rows);
    const uint32_t *pair_experts = mu_blob_data(request->pair_experts);
    float out[MAX_PAIRS * HIDDEN] = {0};
    for (size_t i = 0; i < sizes.pairs; i++)
        for (size_t j = 0; j < HIDDEN; j++)
            out[(mu_exec_sums(request) ? pair_rows[i] : i) * HIDDEN + j] +=
                rows[(size_t)pair_rows[i] * HIDDEN + j] * (float)(pair_experts[i] + 1) *
                (request->weighted ? weights[i] : 1);
    mu_exec_reply reply = {0};
    assert_ok(mu_exec_create_output(&sizes, HIDDEN, &reply.output));
    mu_dtype_lookup(sizes.output_dtype)
        ->narrow(out, reply.output.data->data, sizes.output_rows * HIDDEN);
    return reply;
}

/* By share. */
static mu_outlook look_up(void *outlooks, const mu_pb_share *share) {
    return ((const mu_outlook *)outlooks)[share->worker_id[1] - '0'];
}

static mu_status choose(const mu_routes *routes, const uint32_t *experts, size_t count,
                        mu_outlook outlooks[SHARES], mu_choice *out) {
    uint32_t pairs[MAX_PAIRS];
    for (uint32_t i = 0; i < MAX_PAIRS; i++)
        pairs[i] = i;
    mu_choice_clear(out);
    return mu_choose(routes, 1, experts, pairs, count, look_up, outlooks, out);
}

/* Each pair goes to a random one of the portions. */
static mu_exec_reply compute_in_portions(const mu_routes *routes, const mu_exec_request *request,
                                         uint64_t *seed) {
    MU_SCOPED(mu_split_clear) mu_split split = {0};
    mu_portion portions[SHARES] = {0};
    mu_portion *used[SHARES];
    size_t count = 0;
    assert_ok(mu_split_begin(routes, request, &split));
    const mu_portion *owners[MAX_PAIRS];
    for (size_t pair = 0; pair < MAX_PAIRS; pair++)
        owners[pair] = &portions[test_random(seed) % SHARES];
    for (mu_portion *portion = portions; portion < portions + SHARES; portion++) {
        assert_ok(MU_NEW_ARRAY(portion->pairs, MAX_PAIRS));
        for (uint32_t pair = 0; pair < MU_MIN(split.sizes.pairs, MAX_PAIRS); pair++)
            if (owners[pair] == portion)
                portion->pairs[portion->pair_count++] = pair;
        if (portion->pair_count == 0)
            continue;
        assert_ok(mu_split_cut(&split, used[count++] = portion));
        unsigned rows = 0;
        for (size_t i = 0; i < portion->pair_count; i++)
            rows |= 1U << ((const uint32_t *)mu_blob_data(portion->request.pair_rows))[i];
        assert_int_equal(rows, (1U << portion->sizes.rows) - 1); /* it has no row to spare */
        MU_SCOPED(mu_exec_reply_clear) mu_exec_reply partial = compute(routes, &portion->request);
        assert_ok(mu_portion_accept(portion, &partial.output));
    }
    mu_exec_reply merged = {0};
    assert_ok(mu_split_merge(&split, used, count, &merged.output));
    for (size_t i = 0; i < SHARES; i++)
        mu_portion_clear(&portions[i]);
    return merged;
}

static bool are_same(const mu_exec_reply *a, const mu_exec_reply *b) {
    return a->output.shape[0] == b->output.shape[0] &&
           a->output.data->size == b->output.data->size &&
           memcmp(a->output.data->data, b->output.data->data, a->output.data->size) == 0;
}

TEST(the_merged_portions_equal_the_whole_rounded_once) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes(1);
    for (uint64_t seed = 0, round = 0; round < 3000; round++) {
        size_t rows = test_random(&seed) % (MAX_ROWS + 1);
        size_t pairs = rows ? test_random(&seed) % (round % 5 ? MAX_PAIRS : 3) : 0;
        MU_SCOPED(mu_exec_request_clear)
        mu_exec_request request = make_request(rows, pairs, round % 2, &seed);
        request.output_dtype = round % 3 ? MU_BF16 : MU_DTYPE_NONE;
        request.ordered = round % 7 == 0;
        request.per_pair = round % 11 == 0;
        MU_SCOPED(mu_exec_reply_clear)
        mu_exec_reply merged = compute_in_portions(routes, &request, &seed);
        MU_SCOPED(mu_exec_reply_clear) mu_exec_reply whole = compute(routes, &request);
        assert_true(are_same(&merged, &whole));
    }
}

TEST(only_ordered_sums_have_the_same_bits_however_they_are_cut) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes(1);
    size_t differing[2] = {0};
    for (uint64_t seed = 0, round = 0; round < 200; round++) {
        MU_SCOPED(mu_exec_request_clear)
        mu_exec_request request = make_request(2, MAX_PAIRS, true, &seed);
        for (size_t i = 0; i < MAX_PAIRS; i++)
            ((float *)mu_blob_data(request.weights))[i] /= 7;
        request.ordered = round % 2;
        MU_SCOPED(mu_exec_reply_clear)
        mu_exec_reply one = compute_in_portions(routes, &request, &seed);
        MU_SCOPED(mu_exec_reply_clear)
        mu_exec_reply other = compute_in_portions(routes, &request, &seed);
        differing[request.ordered] += !are_same(&one, &other);
    }
    assert_in_range(differing[false], 50, 100);
    assert_int_equal(differing[true], 0);
}

TEST(replicas_are_chosen_to_end_the_layer_soonest) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes(2);
    MU_SCOPED(mu_choice_clear) mu_choice choice = {0};
    const uint32_t experts[] = {0, 1, 2, 3, 4, 5};
    mu_outlook outlooks[SHARES] = {{.pace = 1}, {.pace = 1}, {.pace = 1}};
    assert_ok(choose(routes, experts, 6, outlooks, &choice));
    for (size_t i = 0; i < SHARES; i++)
        assert_int_equal(choice.lots[i].pair_count, 2);
    const mu_outlook poor[] = {
        {.pace = 5}, {.delay = 1e9, .pace = 1}, {MU_STANDING_DOUBTFUL, 0, 0}};
    for (size_t i = 0; i < MU_COUNT(poor); i++) {
        outlooks[1] = poor[i];
        assert_ok(choose(routes, experts, 6, outlooks, &choice));
        assert_int_equal(choice.lots[1].pair_count, 0);
        assert_int_equal(choice.lots[0].pair_count, 3);
    }
}

TEST(experts_that_only_barred_workers_hold_are_named) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes(1);
    MU_SCOPED(mu_choice_clear) mu_choice choice = {0};
    const uint32_t experts[] = {0, 4, 1, 4};
    mu_outlook outlooks[SHARES] = {{MU_STANDING_DOUBTFUL, 0, 0}, {MU_STANDING_BARRED, 0, 0}};
    assert_ok(choose(routes, experts, 1, outlooks, &choice));
    assert_fails(choose(routes, experts, 2, outlooks, &choice), MU_UNAVAILABLE,
                 "layer 1 expert 4: no live worker holds it");
    assert_fails(choose(routes, experts, 4, outlooks, &choice), MU_UNAVAILABLE,
                 "layer 1 experts 1, 4: no live worker holds them");
}

TEST(each_worker_that_is_awaited_is_named_once) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes(1);
    MU_SCOPED(mu_choice_clear) mu_choice choice = {0};
    uint32_t experts[] = {0, 4};
    mu_pb_layer_experts *awaited =
        &MU_PB(layer_experts, .layer = 1, .n_experts = 2, .experts = experts);
    mu_pb_share *shares[] = {&MU_PB(share, .worker_id = "w10", .n_awaited = 1, .awaited = &awaited),
                             &MU_PB(share, .worker_id = "w1", .n_awaited = 1, .awaited = &awaited),
                             &MU_PB(share, .worker_id = "w2")};
    assert_ok(
        mu_routes_update(routes, &MU_PB(model, .name = "m", .n_shares = SHARES,
                                        .manifest = routes->model->manifest, .shares = shares)));
    assert_fails(choose(routes, experts, 2, (mu_outlook[SHARES]){0}, &choice), MU_UNAVAILABLE,
                 "(waiting for w10, w1)");
}

TEST(an_output_of_the_wrong_size_or_type_is_not_merged) {
    MU_SCOPED(mu_blob_drop) mu_blob *data = NULL;
    assert_ok(mu_blob_create(12, &data));
    mu_portion portion = {
        .sizes = {.output_dtype = MU_F32, .output_rows = 1, .output_row_bytes = 12}};
    assert_fails(mu_portion_accept(&portion, &(mu_exec_tensor){.dtype = MU_F32}), MU_DATA_LOSS,
                 "0 bytes");
    assert_fails(mu_portion_accept(&portion, &(mu_exec_tensor){.dtype = MU_F16, .data = data}),
                 MU_DATA_LOSS, "f32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_merged_portions_equal_the_whole_rounded_once),
        cmocka_unit_test(only_ordered_sums_have_the_same_bits_however_they_are_cut),
        cmocka_unit_test(replicas_are_chosen_to_end_the_layer_soonest),
        cmocka_unit_test(experts_that_only_barred_workers_hold_are_named),
        cmocka_unit_test(each_worker_that_is_awaited_is_named_once),
        cmocka_unit_test(an_output_of_the_wrong_size_or_type_is_not_merged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
