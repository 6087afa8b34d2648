#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "fixture.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"

static mu_status open_model(void **state, const char *folder, mu_checkpoint **out) {
    char *root = *state;
    const mu_strings roots = {.items = &root, .count = 1};
    return mu_checkpoint_open(&roots, test_path(state, folder).text, 0, out);
}

static mu_status try_open(void **state, const char *folder) {
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    return open_model(state, folder, &checkpoint);
}

static mu_status try_model(void **state, tiny_model model) {
    write_model(state, "m", model);
    return try_open(state, "m");
}

static mu_status try_settings(void **state, const char *settings) {
    return try_model(state, (tiny_model){.settings = settings});
}

/* Writes a model, and checks that it reads back. */
static mu_manifest round_trip(void **state, const char *folder, tiny_model model) {
    write_model(state, folder, model);
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    assert_ok(open_model(state, folder, &checkpoint));
    assert_weights(checkpoint, model);
    return *mu_checkpoint_manifest(checkpoint);
}

TEST(each_family_reads_back_with_one_fingerprint_however_it_is_stored) {
    static const struct {
        const char *model_type;
        const tiny_layout *layouts[2];
    } families[] = {
        {"mixtral", {&mixtral_layout, &fused_layout}},
        {"qwen2_moe", {&qwen_layout, &fused_layout}},
        {"qwen3_moe", {&qwen_layout, &fused_layout}},
        {"olmoe", {&qwen_layout, &fused_layout}},
        {"granitemoe", {&granite_layout, &granite_fused_layout}},
    };
    for (size_t i = 0; i < MU_COUNT(families); i++) {
        mu_manifest manifests[8];
        for (unsigned form = 0; form < MU_COUNT(manifests); form++) {
            mu_path folder;
            assert_ok(mu_path_format(&folder, "%s %u", families[i].model_type, form));
            manifests[form] = round_trip(state, folder.text,
                                         (tiny_model){.model_type = families[i].model_type,
                                                      .layout = families[i].layouts[form & 1],
                                                      .shards = form & 2 ? 5 : 0,
                                                      .headless = form & 4});
            assert_string_equal(manifests[form].model_type, families[i].model_type);
            assert_string_equal(manifests[form].fingerprint, manifests[0].fingerprint);
        }
    }
}

TEST(the_manifest_has_the_sizes_and_the_stored_dtype) {
    static const char *const names[] = {[MU_F32] = "F32", [MU_F16] = "F16", [MU_BF16] = "BF16"};
    static const mu_dtype dtypes[] = {MU_F32, MU_F16, MU_BF16};
    for (size_t i = 0; i < MU_COUNT(dtypes); i++) {
        mu_manifest manifest = round_trip(state, "m", (tiny_model){.dtype = names[dtypes[i]]});
        assert_int_equal(manifest.formats[0][MU_DOWN], dtypes[i]);
        assert_int_equal(manifest.shape.hidden, TINY_HIDDEN);
        assert_int_equal(manifest.shape.inner, TINY_INNER);
        assert_int_equal(manifest.layers, TINY_LAYERS);
        assert_int_equal(manifest.experts, TINY_EXPERTS);
    }
}

TEST(a_fine_tune_of_one_matrix_or_another_activation_changes_the_fingerprint) {
    mu_manifest base = round_trip(state, "m", (tiny_model){0});
    mu_manifest tuned = round_trip(state, "m", (tiny_model){.tuning = 1});
    mu_manifest relu = round_trip(state, "m", (tiny_model){.settings = "\"hidden_act\": \"relu\""});
    assert_string_not_equal(base.fingerprint, tuned.fingerprint);
    assert_string_not_equal(base.fingerprint, relu.fingerprint);
}

TEST(the_fingerprint_is_the_one_that_other_releases_compute) {
    assert_string_equal(round_trip(state, "m", (tiny_model){0}).fingerprint,
                        "4a795fb4ef1d9a6eb2e027cc84f37a4b");
}

TEST(activations_follow_the_names_that_transformers_uses) {
    static const struct {
        const char *setting;
        mu_activation activation;
    } cases[] = {
        {NULL, MU_ACTIVATION_SILU},
        {"\"hidden_act\": \"swish\"", MU_ACTIVATION_SILU},
        {"\"hidden_act\": \"relu\"", MU_ACTIVATION_RELU},
        {"\"hidden_act\": \"gelu\"", MU_ACTIVATION_GELU},
        {"\"hidden_act\": \"gelu_new\"", MU_ACTIVATION_GELU_TANH},
        {"\"hidden_act\": \"gelu_pytorch_tanh\"", MU_ACTIVATION_GELU_TANH},
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_manifest manifest = round_trip(state, "m", (tiny_model){.settings = cases[i].setting});
        assert_int_equal(manifest.shape.activation, cases[i].activation);
    }
}

TEST(dense_layers_follow_the_config) {
    tiny_model model = {.model_type = "qwen3_moe", .layout = &qwen_layout, .dense_layers = 0x5};
    model.settings = "\"decoder_sparse_step\": 2, \"mlp_only_layers\": null";
    round_trip(state, "m", model);
    model.settings = "\"mlp_only_layers\": [0, 2, 99]";
    round_trip(state, "m", model);
    model.settings = "\"mlp_only_layers\": [0]";
    assert_fails(try_model(state, model), MU_NOT_FOUND, "layer 2 is sparse in config.json");
    model.settings = "\"mlp_only_layers\": [1, 3], \"decoder_sparse_step\": 2";
    assert_fails(try_model(state, model), MU_INVALID_ARGUMENT, "every layer is dense");
    model.settings = "\"decoder_sparse_step\": 0";
    assert_fails(try_model(state, model), MU_INVALID_ARGUMENT, "decoder_sparse_step is 0");
}

TEST(layers_past_the_config_are_passed_over) {
    assert_ok(try_model(
        state, (tiny_model){.settings = "\"num_hidden_layers\": 3", .last_layer_dtype = "F32"}));
}

TEST(a_config_from_windows_or_python_reads_like_a_clean_one) {
    mu_manifest clean = round_trip(state, "m", (tiny_model){0});
    write_text(state, "m/config.json",
               "\xEF\xBB\xBF{\r\n\"limits\": [NaN, -Infinity,Infinity],\r\n\"note\": \"\\\"NaN\","
               "\"length\": 1000000000000000019884624838656, \"quantization_config\": null,\r\n"
               "\"model_type\": \"mixtral\", \"hidden_size\": 6.0, \"intermediate_size\": 4,\r\n"
               "\"num_experts\": 3, \"num_hidden_layers\": 4, \"end\": NaN\r\n}\r\n");
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    assert_ok(open_model(state, "m", &checkpoint));
    assert_string_equal(mu_checkpoint_manifest(checkpoint)->fingerprint, clean.fingerprint);
}

TEST(a_bad_config_is_refused_with_its_cause) {
    static const struct {
        const char *settings;
        mu_code code;
        const char *words;
    } cases[] = {
        {"\"model_type\": \"NaN\"", MU_UNIMPLEMENTED,
         "family 'NaN'; the known ones are deepseek_v2"},
        {"\"model_type\": null", MU_INVALID_ARGUMENT, "model_type is missing"},
        {"\"hidden_act\": \"relu2\"", MU_UNIMPLEMENTED, "unknown activation 'relu2'"},
        {"\"hidden_act\": 1", MU_INVALID_ARGUMENT, "hidden_act is not"},
        {"\"quantization_config\": {\"quant_method\": \"awq\"}", MU_UNIMPLEMENTED,
         "quantised (awq)"},
        {"\"hidden_size\": 131073", MU_INVALID_ARGUMENT, "limits of 1 to 131072"},
        {"\"intermediate_size\": -4", MU_INVALID_ARGUMENT, "intermediate_size is -4"},
        {"\"num_hidden_layers\": 1025", MU_INVALID_ARGUMENT, "limits of 1 to 1024"},
        {"\"num_local_experts\": 1e30", MU_INVALID_ARGUMENT, "limits of 1 to 4096"},
        {"\"num_experts\": 2", MU_INVALID_ARGUMENT, "disagree"},
        {"\"hidden_size\": NaN", MU_INVALID_ARGUMENT, "hidden_size is not a whole number"},
        {"\"hidden_size\": 6.5", MU_INVALID_ARGUMENT, "hidden_size is not a whole number"},
        {"\"hidden_size\": null", MU_INVALID_ARGUMENT, "hidden_size is missing"},
        {"\n\"hidden_size\":", MU_INVALID_ARGUMENT, "not valid JSON at line 2"},
    };
    for (size_t i = 0; i < MU_COUNT(cases); i++) {
        mu_status status = try_settings(state, cases[i].settings);
        assert_fails(status, cases[i].code, cases[i].words);
        assert_fails(status, cases[i].code, "m/config.json: ");
    }
}

TEST(weights_that_disagree_with_the_config_are_refused) {
    assert_fails(try_settings(state, "\"hidden_size\": 4, \"intermediate_size\": 6"),
                 MU_INVALID_ARGUMENT, "its shape is [4, 6], but config.json calls for [6, 4]");
    assert_fails(try_settings(state, "\"num_local_experts\": 2"), MU_INVALID_ARGUMENT,
                 "experts.2.w1.weight: config.json gives a layer only 2 experts");
    assert_fails(try_settings(state, "\"num_local_experts\": 4"), MU_NOT_FOUND, "layer 0 expert 3");
    tiny_model gap = {.left_out = "model.layers.2.block_sparse_moe.experts.1.w3.weight"};
    assert_fails(try_model(state, gap), MU_NOT_FOUND, "layer 2 expert 1: no file has its up");
}

TEST(layers_may_differ_in_dtype_and_each_must_be_one_for_experts) {
    assert_ok(try_model(state, (tiny_model){.last_layer_dtype = "F16"}));
    assert_fails(try_model(state, (tiny_model){.dtype = "F8_E4M3"}), MU_NOT_FOUND,
                 "layer 0 expert 0: no file has its gate scales");
    assert_fails(try_model(state, (tiny_model){.dtype = "bf16"}), MU_UNIMPLEMENTED,
                 "its dtype is bf16");
    assert_fails(try_model(state, (tiny_model){.dtype = "I16"}), MU_UNIMPLEMENTED,
                 "its dtype is I16; experts must be BF16, F16 or F32");
}

TEST(a_missing_shard_or_index_is_named) {
    write_model(state, "m", (tiny_model){.shards = 3});
    move_file(state, "m/model-2-of-3.safetensors", "shard");
    assert_fails(try_open(state, "m"), MU_NOT_FOUND, "m/model-2-of-3.safetensors is missing");
    move_file(state, "m/model.safetensors.index.json", "index");
    assert_fails(try_open(state, "m"), MU_NOT_FOUND, "nor model.safetensors.index.json");
}

static mu_status try_index(void **state, const char *text) {
    write_text(state, "m/model.safetensors.index.json", text);
    return try_open(state, "m");
}

TEST(a_bad_index_is_refused_with_its_cause) {
    write_model(state, "m", (tiny_model){.shards = 1});
    write_model(state, "m/copy", (tiny_model){0});
    assert_fails(try_index(state, "{\"weight_map\": {\"a\": \"../n/model.safetensors\"}}"),
                 MU_INVALID_ARGUMENT, "'../n/model.safetensors', which is outside its folder");
    assert_fails(try_index(state, "{\"weight_map\": {\"a\": \"/model.safetensors\"}}"),
                 MU_INVALID_ARGUMENT, "outside its folder");
    assert_fails(try_index(state, "{\"weight_map\": {\"a\": \"copy/../../x\"}}"),
                 MU_INVALID_ARGUMENT, "outside its folder");
    assert_fails(try_index(state, "{\"weight_map\": {\"a\": 1}}"), MU_INVALID_ARGUMENT,
                 "index.json: it gives no file for a");
    assert_fails(try_index(state, "{}"), MU_INVALID_ARGUMENT, "no weight_map");
    assert_fails(try_index(state, LFS_POINTER), MU_DATA_LOSS, "index.json: a Git LFS pointer");
    assert_fails(try_index(state, "{\"weight_map\": {\"a\": \"model-1-of-1.safetensors\", "
                                  "\"b\": \"copy/model.safetensors\"}}"),
                 MU_INVALID_ARGUMENT, "also in model-1-of-1.safetensors");
}

TEST(weights_are_found_under_a_variant_or_a_name_from_the_config) {
    write_model(state, "m", (tiny_model){0});
    move_file(state, "m/model.safetensors", "m/model.fp16.safetensors");
    assert_ok(try_open(state, "m"));
    write_text(state, "m/model.safetensors.index.ema.json", "{}");
    assert_fails(try_open(state, "m"), MU_INVALID_ARGUMENT, "several variants");

    write_model(state, "n",
                (tiny_model){.settings = "\"transformers_weights\": \"a.safetensors\""});
    move_file(state, "n/model.safetensors", "n/a.safetensors");
    assert_ok(try_open(state, "n"));
}

TEST(what_stands_in_place_of_weights_is_named) {
    write_model(state, "m", (tiny_model){0});
    write_text(state, "m/model.safetensors", LFS_POINTER);
    assert_fails(try_open(state, "m"), MU_DATA_LOSS, "m/model.safetensors: a Git LFS pointer");
    move_file(state, "m/model.safetensors", "m/pytorch_model.bin");
    assert_fails(try_open(state, "m"), MU_UNIMPLEMENTED, "pytorch_model.bin, but only safetensors");
    assert_int_equal(mkfifo(test_path(state, "m/model.safetensors").text, 0600), 0);
    assert_fails(try_open(state, "m"), MU_INVALID_ARGUMENT, "not a regular file");
    write_text(state, "n/tiny.gguf", "GGUF");
    assert_fails(try_open(state, "n"), MU_DATA_LOSS, "tiny.gguf: truncated");
    assert_fails(try_open(state, "."), MU_NOT_FOUND, "it has no config.json");
}

TEST(a_read_gives_just_the_rows_asked_for) {
    write_model(state, "m", (tiny_model){.layout = &fused_layout});
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    assert_ok(open_model(state, "m", &checkpoint));
    uint16_t whole[TINY_HIDDEN][TINY_INNER];
    uint16_t part[2][TINY_INNER];
    assert_ok(mu_checkpoint_read(checkpoint, 1, 2, MU_DOWN, 0, TINY_HIDDEN, whole));
    assert_ok(mu_checkpoint_read(checkpoint, 1, 2, MU_DOWN, 4, 2, part));
    assert_memory_equal(part, whole[4], sizeof part);
    assert_ok(mu_checkpoint_read(checkpoint, 1, 2, MU_DOWN, TINY_HIDDEN, 0, part));

    assert_fails(mu_checkpoint_read(checkpoint, 1, 2, MU_UP, 3, 2, part), MU_OUT_OF_RANGE, "of 4");
    assert_fails(mu_checkpoint_read(checkpoint, 1, 2, MU_UP, 1, UINT32_MAX, part), MU_OUT_OF_RANGE,
                 "of 4");
    assert_fails(mu_checkpoint_read(checkpoint, 4, 0, MU_UP, 0, 1, part), MU_INVALID_ARGUMENT,
                 "unknown layer 4");
    assert_fails(mu_checkpoint_read(checkpoint, 0, 3, MU_UP, 0, 1, part), MU_INVALID_ARGUMENT,
                 "unknown expert 3");
}

TEST(a_file_that_changes_after_opening_is_noticed) {
    write_model(state, "m", (tiny_model){0});
    write_model(state, "tuned", (tiny_model){.tuning = 1});
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    assert_ok(open_model(state, "m", &checkpoint));
    mu_path file = test_path(state, "m/model.safetensors");
    uint16_t row[TINY_HIDDEN];

    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    move_file(state, "m/model.safetensors", "original");
    assert_fails(mu_checkpoint_read(checkpoint, 0, 0, MU_UP, 0, 1, row), MU_DATA_LOSS, "removed");
    move_file(state, "tuned/model.safetensors", "m/model.safetensors");
    assert_fails(mu_checkpoint_read(checkpoint, 0, 0, MU_UP, 0, 1, row), MU_DATA_LOSS, "replaced");
    move_file(state, "original", "m/model.safetensors");
    assert_ok(mu_checkpoint_read(checkpoint, 0, 0, MU_UP, 0, 1, row));
    assert_int_equal(utimensat(AT_FDCWD, file.text, long_ago, 0), 0);
    assert_fails(mu_checkpoint_read(checkpoint, 0, 0, MU_UP, 0, 1, row), MU_DATA_LOSS, "changed");
    assert_int_equal(truncate(file.text, 100), 0);
    assert_fails(mu_checkpoint_read(checkpoint, 0, 0, MU_UP, 0, 1, row), MU_DATA_LOSS,
                 "m/model.safetensors has shrunk");
}

TEST(a_checkpoint_may_have_more_shards_than_the_process_has_descriptors) {
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    int first_free = dup(STDERR_FILENO);
    close(first_free);
    struct rlimit few = {.rlim_cur = (rlim_t)first_free + 8, .rlim_max = usual.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &few), 0);
    round_trip(state, "m", (tiny_model){.shards = 38});
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(each_family_reads_back_with_one_fingerprint_however_it_is_stored),
        folder_test(the_manifest_has_the_sizes_and_the_stored_dtype),
        folder_test(a_fine_tune_of_one_matrix_or_another_activation_changes_the_fingerprint),
        folder_test(the_fingerprint_is_the_one_that_other_releases_compute),
        folder_test(activations_follow_the_names_that_transformers_uses),
        folder_test(dense_layers_follow_the_config),
        folder_test(layers_past_the_config_are_passed_over),
        folder_test(a_config_from_windows_or_python_reads_like_a_clean_one),
        folder_test(a_bad_config_is_refused_with_its_cause),
        folder_test(weights_that_disagree_with_the_config_are_refused),
        folder_test(layers_may_differ_in_dtype_and_each_must_be_one_for_experts),
        folder_test(a_missing_shard_or_index_is_named),
        folder_test(a_bad_index_is_refused_with_its_cause),
        folder_test(weights_are_found_under_a_variant_or_a_name_from_the_config),
        folder_test(what_stands_in_place_of_weights_is_named),
        folder_test(a_read_gives_just_the_rows_asked_for),
        folder_test(a_file_that_changes_after_opening_is_noticed),
        folder_test(a_checkpoint_may_have_more_shards_than_the_process_has_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
