#include "support/testing.h"

#include "client/split.h"

enum {
    HIDDEN = 3,
    EXPERTS = 6,
    SHARES = 3,
    MAX_ROWS = 9,
    MAX_PAIRS = 20
};

/* One sparse layer, number 1. Share s holds the experts that leave s when divided by three. */
static mu_routes *make_routes(void) {
    uint32_t experts[SHARES][2];
    mu_pb_layer_experts layers[SHARES];
    mu_pb_layer_experts *assignments[SHARES];
    mu_pb_share shares[SHARES];
    mu_pb_share *pointers[SHARES];
    char *ids[] = {"w0", "w1", "w2"};
    for (uint32_t s = 0; s < SHARES; s++) {
        experts[s][0] = s;
        experts[s][1] = s + SHARES;
        layers[s] = MU_PB(layer_experts, .layer = 1, .n_experts = 2, .experts = experts[s]);
        assignments[s] = &layers[s];
        shares[s] = MU_PB(share, .worker_id = ids[s], .live = true, .n_assignments = 1,
                          .assignments = &assignments[s]);
        pointers[s] = &shares[s];
    }
    mu_pb_manifest manifest =
        MU_PB(manifest, .fingerprint = "f", .model_type = "t", .hidden_size = HIDDEN, .layers = 2,
              .n_sparse_layers = 1, .sparse_layers = (uint32_t[]){1}, .experts_per_layer = EXPERTS);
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
            out[(request->weighted ? pair_rows[i] : i) * HIDDEN + j] +=
                rows[(size_t)pair_rows[i] * HIDDEN + j] * (float)(pair_experts[i] + 1) *
                (request->weighted ? weights[i] : 1);
    mu_exec_reply reply = {0};
    assert_ok(mu_exec_create_output(&sizes, HIDDEN, &reply.output));
    mu_dtype_lookup(sizes.output_dtype)
        ->narrow(out, reply.output.data->data, sizes.output_rows * HIDDEN);
    return reply;
}

static void assert_has_only_its_own(const mu_portion *part) {
    const uint32_t *rows = mu_blob_data(part->request.pair_rows);
    const uint32_t *experts = mu_blob_data(part->request.pair_experts);
    unsigned used = 0;
    for (size_t i = 0; i < part->sizes.pairs; i++) {
        assert_int_equal(experts[i] % SHARES, part->share);
        used |= 1U << rows[i];
    }
    assert_int_equal(used, (1U << part->sizes.rows) - 1);
}

TEST(the_merged_parts_equal_the_whole_rounded_once) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes();
    for (uint64_t seed = 0, round = 0; round < 3000; round++) {
        size_t rows = test_random(&seed) % (MAX_ROWS + 1);
        size_t pairs = rows ? test_random(&seed) % (round % 5 ? MAX_PAIRS : 3) : 0;
        MU_SCOPED(mu_exec_request_clear)
        mu_exec_request request = make_request(rows, pairs, round % 2, &seed);
        request.output_dtype = round % 3 ? MU_BF16 : MU_DTYPE_NONE;
        MU_SCOPED(mu_split_clear) mu_split split = {0};
        assert_ok(mu_split_plan(routes, &request, &split));
        for (size_t i = split.part_count; i-- > 0;) {
            assert_has_only_its_own(&split.parts[i]);
            MU_SCOPED(mu_exec_reply_clear)
            mu_exec_reply partial = compute(routes, &split.parts[i].request);
            assert_ok(mu_portion_accept(&split.parts[i], &partial.output));
        }
        MU_SCOPED(mu_exec_reply_clear) mu_exec_reply merged = {0};
        MU_SCOPED(mu_exec_reply_clear) mu_exec_reply whole = compute(routes, &request);
        assert_ok(mu_split_merge(&split, &merged.output));
        assert_int_equal(merged.output.shape[0], whole.output.shape[0]);
        assert_int_equal(merged.output.data->size, whole.output.data->size);
        assert_memory_equal(merged.output.data->data, whole.output.data->data,
                            whole.output.data->size);
    }
}

static mu_status plan(const mu_routes *routes, const mu_exec_request *request) {
    MU_SCOPED(mu_split_clear) mu_split split = {0};
    return mu_split_plan(routes, request, &split);
}

TEST(an_expert_on_a_lost_worker_is_named) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes();
    uint64_t seed = 1;
    MU_SCOPED(mu_exec_request_clear) mu_exec_request request = make_request(1, 1, false, &seed);
    *(uint32_t *)mu_blob_data(request.pair_experts) = 4;
    routes->model->shares[0]->live = false;
    assert_ok(plan(routes, &request));
    routes->model->shares[1]->live = false;
    assert_fails(plan(routes, &request), MU_UNAVAILABLE,
                 "layer 1 expert 4: no live worker holds it (waiting for w1)");
}

TEST(an_output_of_the_wrong_size_or_type_is_not_merged) {
    MU_SCOPED(mu_routes_drop) mu_routes *routes = make_routes();
    uint64_t seed = 1;
    MU_SCOPED(mu_exec_request_clear) mu_exec_request request = make_request(1, 1, false, &seed);
    MU_SCOPED(mu_split_clear) mu_split split = {0};
    assert_ok(mu_split_plan(routes, &request, &split));
    assert_fails(mu_portion_accept(split.parts, &(mu_exec_tensor){.dtype = MU_F32}), MU_DATA_LOSS,
                 "0 bytes");
    assert_fails(mu_portion_accept(split.parts,
                                   &(mu_exec_tensor){.dtype = MU_F16, .data = request.rows.data}),
                 MU_DATA_LOSS, "f32");
}

TEST(the_limits_hold_to_the_last_row_and_pair) {
    mu_exec_request request = {.rows.dtype = MU_BF16};
    mu_exec_sizes sizes;
    const size_t most = MU_MAX_EXEC_BYTES / 2048;
    assert_ok(mu_exec_measure(&request, 1024, most, most, &sizes));
    assert_fails(mu_exec_measure(&request, 1024, most + 1, 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "input");
    assert_fails(mu_exec_measure(&request, 1024, UINT64_MAX / 2 + 2, 1, &sizes),
                 MU_RESOURCE_EXHAUSTED, "input");
    assert_fails(mu_exec_measure(&request, 1024, 1, most + 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "output");
    request.weighted = true;
    assert_ok(mu_exec_measure(&request, 1024, most / 2, MU_MAX_EXEC_PAIRS, &sizes));
    assert_fails(mu_exec_measure(&request, 1024, most / 2 + 1, 1, &sizes), MU_RESOURCE_EXHAUSTED,
                 "output");
    assert_fails(mu_exec_measure(&request, 1024, 1, MU_MAX_EXEC_PAIRS + 1, &sizes),
                 MU_RESOURCE_EXHAUSTED, "pairs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_merged_parts_equal_the_whole_rounded_once),
        cmocka_unit_test(an_expert_on_a_lost_worker_is_named),
        cmocka_unit_test(an_output_of_the_wrong_size_or_type_is_not_merged),
        cmocka_unit_test(the_limits_hold_to_the_last_row_and_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
