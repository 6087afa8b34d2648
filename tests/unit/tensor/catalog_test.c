#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "fixture.h"
#include "tensor/catalog.h"
#include "tensor/family.h"

#define HUB "home/.cache/huggingface/hub"
#define REPOSITORY HUB "/models--acme--tiny-moe"
#define SNAPSHOT REPOSITORY "/snapshots/abc123"

typedef struct outcome {
    mu_status status;
    mu_path folder;
    char name[64];
    char fingerprint[33];
} outcome;

/* `roots` is a list with commas, each relative to the test's folder. */
static outcome query(void **state, const char *roots, mu_catalog_query wanted) {
    assert_int_equal(chdir(test_folder(state)), 0);
    MU_SCOPED(mu_strings_clear) mu_strings list = {0};
    assert_ok(mu_strings_split(&list, roots, ","));
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    outcome result = {.status = mu_catalog_open(&list, &wanted, &checkpoint)};
    if (!mu_failed(result.status)) {
        MU_SET_TEXT(result.folder.text, mu_checkpoint_path(checkpoint));
        MU_SET_TEXT(result.name, mu_checkpoint_name(checkpoint));
        MU_SET_TEXT(result.fingerprint, mu_checkpoint_manifest(checkpoint)->fingerprint);
    }
    assert_int_equal(chdir("/"), 0);
    return result;
}

static outcome by_path(void **state, const char *roots, const char *path) {
    return query(state, roots, (mu_catalog_query){.path = path});
}

static outcome by_full_path(void **state, const char *roots, const char *path) {
    return by_path(state, roots, test_path(state, path).text);
}

static outcome by_fingerprint(void **state, const char *roots, const char *hint,
                              const outcome *original) {
    return query(state, roots,
                 (mu_catalog_query){.path = hint, .fingerprint = original->fingerprint});
}

static outcome by_type(void **state, const char *roots, const char *model_type) {
    return query(state, roots, (mu_catalog_query){.model_type = model_type});
}

static void assert_found(void **state, outcome result, const char *folder) {
    assert_ok(result.status);
    mu_path expected;
    assert_ok(mu_path_resolve(test_path(state, folder).text, &expected));
    assert_string_equal(result.folder.text, expected.text);
}

static void assert_denied(outcome result) {
    assert_fails(result.status, MU_PERMISSION_DENIED, "outside the --model-dir folders: /");
}

/* The config is in the repository's own blobs; the weights are one link further, in the cache's. */
static void write_cache(void **state) {
    write_model(state, "download", (tiny_model){0});
    move_file(state, "download/config.json", REPOSITORY "/blobs/c0");
    move_file(state, "download/model.safetensors", HUB "/blobs/9f/9f00");
    write_link(state, REPOSITORY "/blobs/e1", "../../blobs/9f/9f00");
    write_link(state, SNAPSHOT "/config.json", "../../blobs/c0");
    write_link(state, SNAPSHOT "/model.safetensors", "../../blobs/e1");
    write_text(state, REPOSITORY "/refs/main", "abc123\r\n");
}

static outcome write_original(void **state) {
    write_model(state, "host/tiny", (tiny_model){0});
    return by_path(state, "host", "tiny");
}

TEST(a_folder_may_be_named_in_many_ways) {
    write_model(state, "root/my model", (tiny_model){0});
    write_link(state, "alias", "root");
    static const char *const paths[] = {
        "my model",         "my model//", "./my model/config.json", "my model/model.safetensors",
        "../root/my model",
    };
    for (size_t i = 0; i < MU_COUNT(paths); i++)
        assert_found(state, by_path(state, "absent,alias/", paths[i]), "root/my model");
    assert_found(state, by_full_path(state, "root", "alias/my model/"), "root/my model");
    assert_found(state, by_full_path(state, "/", "root/my model"), "root/my model");
    assert_found(state, by_path(state, "root/my model", "."), "root/my model");
    assert_string_equal(by_path(state, "root/my model", "my model").name, "my model");
}

TEST(without_roots_nothing_loads) {
    outcome original = write_original(state);
    assert_fails(by_full_path(state, "", "host/tiny").status, MU_PERMISSION_DENIED,
                 "start this process with --model-dir");
    assert_fails(by_fingerprint(state, "", NULL, &original).status, MU_PERMISSION_DENIED,
                 "start this process with --model-dir");
}

TEST(a_path_outside_the_roots_is_denied_whether_or_not_it_exists) {
    write_model(state, "root/inside", (tiny_model){0});
    write_model(state, "root2", (tiny_model){0});
    write_link(state, "root/link", "../root2");
    assert_denied(by_full_path(state, "root", "root2"));
    assert_denied(by_full_path(state, "root", "absent/model"));
    assert_denied(by_full_path(state, "root", "root/../root2"));
    assert_denied(by_full_path(state, "root", "root/link/absent"));
    assert_denied(by_path(state, "root", "../root2"));
    assert_denied(by_path(state, "root", "../absent"));
    assert_denied(by_path(state, "root", "link"));
    assert_found(state, by_path(state, "root,root2", "link"), "root2");
}

TEST(a_missing_folder_under_a_root_is_not_found_until_it_appears) {
    assert_fails(by_full_path(state, "later", "later/m").status, MU_NOT_FOUND, "later/m");
    assert_fails(by_path(state, "later", "m").status, MU_NOT_FOUND, "/later");
    write_model(state, "later/m", (tiny_model){0});
    assert_found(state, by_path(state, "later", "m"), "later/m");
    write_text(state, "later/m.bin", "GGUF");
    assert_fails(by_path(state, "later", "m.bin").status, MU_INVALID_ARGUMENT, "is a file");
}

TEST(a_file_may_not_link_out_of_the_roots) {
    static const char *const files[] = {"config.json", "model.safetensors.index.json",
                                        "model-2-of-2.safetensors"};
    for (size_t i = 0; i < MU_COUNT(files); i++) {
        write_model(state, "root", (tiny_model){.shards = 2});
        mu_path file;
        assert_ok(mu_path_format(&file, "root/%s", files[i]));
        move_file(state, file.text, "outside/file");
        write_link(state, file.text, "../outside/file");
        assert_denied(by_path(state, "root", "."));
        assert_found(state, by_path(state, "root,outside", "."), "root");
        move_file(state, "outside/file", file.text);
    }
}

TEST(a_cached_model_is_found_by_name_from_any_level_of_the_cache) {
    write_cache(state);
    static const char *const roots[] = {
        "home", "home/.cache", "home/.cache/huggingface", HUB, REPOSITORY, SNAPSHOT,
    };
    for (size_t i = 0; i < MU_COUNT(roots); i++) {
        outcome result = by_path(state, roots[i], "acme/tiny-moe");
        assert_found(state, result, SNAPSHOT);
        assert_string_equal(result.name, "acme/tiny-moe");
        assert_found(state, by_fingerprint(state, roots[i], NULL, &result), SNAPSHOT);
        assert_found(state, by_full_path(state, roots[i], SNAPSHOT "/model.safetensors"), SNAPSHOT);
    }
    assert_found(state, by_full_path(state, HUB, REPOSITORY), SNAPSHOT);
    assert_fails(by_path(state, HUB, "acme/other").status, MU_NOT_FOUND, "acme/other is neither");
    move_file(state, REPOSITORY "/refs/main", "main");
    assert_fails(by_path(state, HUB, "acme/tiny-moe").status, MU_NOT_FOUND, "has no refs/main");
}

TEST(what_follows_a_cached_models_name_is_in_its_main_snapshot) {
    write_cache(state);
    write_model(state, SNAPSHOT "/small", (tiny_model){0});
    write_text(state, SNAPSHOT "/small/cut.gguf", "GGUF");
    write_text(state, SNAPSHOT "/cut.gguf", "GGUF");
    static const char *const roots[] = {"home", HUB, REPOSITORY, SNAPSHOT};
    for (size_t i = 0; i < MU_COUNT(roots); i++) {
        assert_found(state, by_path(state, roots[i], "acme/tiny-moe/"), SNAPSHOT);
        assert_found(state, by_path(state, roots[i], "acme/tiny-moe/config.json"), SNAPSHOT);
        assert_found(state, by_path(state, roots[i], "acme/tiny-moe/small"), SNAPSHOT "/small");
        assert_fails(by_path(state, roots[i], "acme/tiny-moe/cut.gguf").status, MU_DATA_LOSS,
                     "abc123/cut.gguf: truncated");
        assert_fails(by_path(state, roots[i], "acme/tiny-moe/small/cut.gguf").status, MU_DATA_LOSS,
                     "abc123/small/cut.gguf: truncated");
        assert_fails(by_path(state, roots[i], "acme/tiny-moe/large").status, MU_NOT_FOUND,
                     "abc123/large");
    }
    move_file(state, REPOSITORY "/refs/main", "main");
    assert_fails(by_path(state, HUB, "acme/tiny-moe/cut.gguf").status, MU_NOT_FOUND,
                 "has no refs/main");
    assert_found(state, by_path(state, HUB, "acme/tiny-moe/snapshots/abc123"), SNAPSHOT);
}

static outcome with_weights_at(void **state, const char *target) {
    move_file(state, SNAPSHOT "/model.safetensors", "old link");
    write_link(state, SNAPSHOT "/model.safetensors", target);
    return by_path(state, SNAPSHOT, ".");
}

TEST(a_snapshot_reaches_only_its_own_blobs) {
    write_cache(state);
    write_model(state, HUB "/models--acme--private/blobs", (tiny_model){0});
    write_link(state, REPOSITORY "/blobs/e2",
               "../../models--acme--private/blobs/model.safetensors");
    assert_denied(with_weights_at(state, "../../../models--acme--private/blobs/model.safetensors"));
    assert_denied(with_weights_at(state, "../../blobs/e2"));
    assert_denied(with_weights_at(state, "../../../blobs/9f/9f00"));
    assert_found(state, with_weights_at(state, "../../blobs/e1"), SNAPSHOT);
}

TEST(a_fingerprint_finds_its_copy_under_another_name) {
    outcome original = write_original(state);
    write_model(state, "root/tiny", (tiny_model){.tuning = 1});
    write_model(state, "root/a/b/renamed", (tiny_model){.shards = 3});
    write_text(state, "root/app/config.json", "not JSON");
    write_link(state, "root/a/loop", "..");
    assert_found(state, by_fingerprint(state, "root", original.folder.text, &original),
                 "root/a/b/renamed");
}

TEST(the_search_keeps_out_of_barren_and_deep_folders_but_a_hint_does_not) {
    outcome original = write_original(state);
    write_model(state, "root/.venv/tiny", (tiny_model){0});
    write_model(state, "root/node_modules/tiny", (tiny_model){0});
    assert_fails(by_fingerprint(state, "root", NULL, &original).status, MU_NOT_FOUND, "/root");
    assert_found(state, by_fingerprint(state, "root", "/elsewhere/.venv/tiny/", &original),
                 "root/.venv/tiny");
    write_model(state, "root/1/2/3/4/5/6/7/8/9", (tiny_model){0});
    assert_fails(by_fingerprint(state, "root", NULL, &original).status, MU_NOT_FOUND, "too big");
    assert_found(state, by_fingerprint(state, "root/1", NULL, &original), "root/1/2/3/4/5/6/7/8/9");
}

TEST(a_failed_search_says_what_was_wrong_with_the_likeliest_folder) {
    outcome original = write_original(state);
    const char *hint = original.folder.text;
    assert_fails(by_fingerprint(state, "root", hint, &original).status, MU_NOT_FOUND,
                 "host/tiny leads outside");

    write_model(state, "root/other", (tiny_model){.tuning = 2});
    write_model(state, "root/deep/tiny", (tiny_model){.tuning = 1});
    mu_status status = by_fingerprint(state, "root", hint, &original).status;
    assert_fails(status, MU_FAILED_PRECONDITION, original.fingerprint);
    assert_fails(status, MU_FAILED_PRECONDITION, by_path(state, "root", "deep/tiny").fingerprint);

    write_text(state, "root/deep/tiny/model.safetensors", "cut");
    assert_fails(by_fingerprint(state, "root", hint, &original).status, MU_NOT_FOUND,
                 "tiny/model.safetensors: truncated");
}

TEST(a_bare_model_type_must_match_exactly_one_checkpoint) {
    write_model(state, "root/a", (tiny_model){0});
    write_model(state, "root/deep/copy of a", (tiny_model){.shards = 2});
    write_model(state, "root/b", (tiny_model){.model_type = "olmoe", .layout = &qwen_layout});
    assert_found(state, by_type(state, "root", "mixtral"), "root/a");
    assert_found(state, by_type(state, "root,root/b", "olmoe"), "root/b");
    assert_fails(by_type(state, "root", "qwen3_moe").status, MU_NOT_FOUND, "of type qwen3_moe");
    assert_fails(by_type(state, "root", "llama").status, MU_UNIMPLEMENTED, "known ones are");

    write_model(state, "root/tuned", (tiny_model){.tuning = 1});
    mu_status status = by_type(state, "root", "mixtral").status;
    assert_fails(status, MU_FAILED_PRECONDITION, "2 different checkpoints");
    assert_fails(status, MU_FAILED_PRECONDITION, "root/a");
    assert_fails(status, MU_FAILED_PRECONDITION, "root/tuned");
}

TEST(a_path_of_another_model_type_is_refused_with_both_types) {
    write_model(state, "root/a", (tiny_model){0});
    assert_fails(
        query(state, "root", (mu_catalog_query){.path = "a", .model_type = "olmoe"}).status,
        MU_FAILED_PRECONDITION, "has the model type mixtral, not olmoe");
}

TEST(the_model_types_are_listed) {
    MU_SCOPED(mu_strings_clear) mu_strings types = {0};
    assert_ok(mu_family_list(&types));
    assert_true(mu_strings_contain(types.items, types.count, "mixtral"));
    for (size_t i = 0; i < types.count; i++)
        assert_ok(mu_family_find(types.items[i], &(const mu_family *){NULL}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(a_folder_may_be_named_in_many_ways),
        folder_test(without_roots_nothing_loads),
        folder_test(a_path_outside_the_roots_is_denied_whether_or_not_it_exists),
        folder_test(a_missing_folder_under_a_root_is_not_found_until_it_appears),
        folder_test(a_file_may_not_link_out_of_the_roots),
        folder_test(a_cached_model_is_found_by_name_from_any_level_of_the_cache),
        folder_test(what_follows_a_cached_models_name_is_in_its_main_snapshot),
        folder_test(a_snapshot_reaches_only_its_own_blobs),
        folder_test(a_fingerprint_finds_its_copy_under_another_name),
        folder_test(the_search_keeps_out_of_barren_and_deep_folders_but_a_hint_does_not),
        folder_test(a_failed_search_says_what_was_wrong_with_the_likeliest_folder),
        folder_test(a_bare_model_type_must_match_exactly_one_checkpoint),
        folder_test(a_path_of_another_model_type_is_refused_with_both_types),
        cmocka_unit_test(the_model_types_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
