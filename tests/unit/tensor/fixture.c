#include "fixture.h"

#include <endian.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

const tiny_layout mixtral_layout = {"block_sparse_moe.experts",
                                    {"w1.weight", "w3.weight", "w2.weight"}};
const tiny_layout qwen_layout = {"mlp.experts",
                                 {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}};
const tiny_layout fused_layout = {"mlp.experts", {"gate_up_proj", "down_proj"}};
const tiny_layout granite_layout = {"block_sparse_moe",
                                    {"input_linear.weight", "output_linear.weight"}};
const tiny_layout granite_fused_layout = {"block_sparse_moe.experts",
                                          {"gate_up_proj", "down_proj"}};

enum {
    MATRIX_VALUES = TINY_HIDDEN * TINY_INNER,
    TEXT_BYTES = 8192,
    MOST_SHARDS = 64,
};

typedef struct draft_shard {
    char header[TEXT_BYTES];
    uint8_t data[TEXT_BYTES];
    size_t size;
} draft_shard;

typedef struct draft {
    tiny_model model;
    draft_shard shards[MOST_SHARDS];
    char weight_map[TEXT_BYTES];
    unsigned tensors;
} draft;

static mu_path prepare_path(void **state, const char *name) {
    mu_path path = test_path(state, name);
    mu_path parent = path;
    assert_ok(mu_folder_create(dirname(parent.text)));
    return path;
}

void write_bytes(void **state, const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(prepare_path(state, path).text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(void **state, const char *path, const char *text) {
    write_bytes(state, path, text, strlen(text));
}

void write_link(void **state, const char *path, const char *target) {
    assert_int_equal(symlink(target, prepare_path(state, path).text), 0);
}

void move_file(void **state, const char *from, const char *to) {
    assert_int_equal(rename(test_path(state, from).text, prepare_path(state, to).text), 0);
}

static void write_safetensors(void **state, const char *path, const char *header,
                              const uint8_t *data, size_t size) {
    uint8_t bytes[2 * TEXT_BYTES + 8];
    size_t length = strlen(header);
    uint64_t prefix = htole64(length);
    memcpy(bytes, &prefix, 8);
    memcpy(mempcpy(bytes + 8, header, length), data, size);
    write_bytes(state, path, bytes, 8 + length + size);
}

static const char *dtype_of(const tiny_model *model, unsigned layer) {
    if (layer == TINY_LAYERS - 1 && model->last_layer_dtype)
        return model->last_layer_dtype;
    return model->dtype ? model->dtype : "BF16";
}

/* Returns the matrix's size. */
static size_t fill_matrix(const tiny_model *model, unsigned layer, unsigned expert,
                          unsigned projection, uint8_t *out) {
    const char *dtype = dtype_of(model, layer);
    size_t size = MATRIX_VALUES;
    if (!strstr(dtype, "8"))
        size *= strstr(dtype, "32") ? 4 : 2;
    uint64_t seed = (layer * TINY_EXPERTS + expert) * 3 + projection;
    if (seed == TINY_LAYERS * TINY_EXPERTS * 3 - 1)
        seed += model->tuning;
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)test_random(&seed);
    return size;
}

/* Deals the tensors out to the shards in turn, so that even one expert spans several. */
static void add_tensor(draft *files, const char *name, const char *dtype, const char *shape,
                       const uint8_t *data, size_t size) {
    if (files->model.left_out && mu_text_equal(name, files->model.left_out))
        return;
    unsigned index = files->tensors++ % MU_MAX(files->model.shards, 1);
    draft_shard *shard = &files->shards[index];
    mu_text_append(shard->header, TEXT_BYTES,
                   ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}", name,
                   dtype, shape, shard->size, shard->size + size);
    memcpy(shard->data + shard->size, data, size);
    shard->size += size;
    mu_text_append(files->weight_map, TEXT_BYTES, ",\"%s\":\"model-%u-of-%u.safetensors\"", name,
                   index + 1, files->model.shards);
}

static void add_separate_experts(draft *files, unsigned layer, const char *prefix) {
    for (unsigned expert = 0; expert < TINY_EXPERTS; expert++) {
        for (unsigned part = 0; part < 3; part++) {
            char name[160] = "";
            mu_text_append(name, sizeof name, "%s.%u.%s", prefix, expert,
                           files->model.layout->parts[part]);
            uint8_t data[MATRIX_VALUES * 4];
            size_t size = fill_matrix(&files->model, layer, expert, part, data);
            add_tensor(files, name, dtype_of(&files->model, layer), part == 2 ? "6,4" : "4,6", data,
                       size);
        }
    }
}

static void add_stacked_experts(draft *files, unsigned layer, const char *prefix) {
    for (unsigned part = 0; part < 2; part++) {
        char name[160] = "";
        mu_text_append(name, sizeof name, "%s.%s", prefix, files->model.layout->parts[part]);
        uint8_t data[TINY_EXPERTS * 2 * MATRIX_VALUES * 4];
        size_t size = 0;
        for (unsigned expert = 0; expert < TINY_EXPERTS; expert++)
            for (unsigned projection = 2 * part; projection < 2 + part; projection++)
                size += fill_matrix(&files->model, layer, expert, projection, data + size);
        add_tensor(files, name, dtype_of(&files->model, layer), part ? "3,6,4" : "3,8,6", data,
                   size);
    }
}

static void add_tensors(draft *files) {
    static const uint8_t other[16] = {1};
    const tiny_model *model = &files->model;
    add_tensor(files, "model.positions", "I64", "2", other, 16);
    add_tensor(files, "model.layers.0.mlp.shared_expert.up_proj.weight", "F8_E4M3", "3", other, 3);
    for (unsigned layer = 0; layer < TINY_LAYERS; layer++) {
        if (model->dense_layers >> layer & 1)
            continue;
        char prefix[96] = "";
        mu_text_append(prefix, sizeof prefix, "%slayers.%u.%s", model->headless ? "" : "model.",
                       layer, model->layout->prefix);
        if (model->layout->parts[2])
            add_separate_experts(files, layer, prefix);
        else
            add_stacked_experts(files, layer, prefix);
    }
}

static void write_weights(void **state, const char *folder, const draft *files) {
    mu_path path;
    char text[TEXT_BYTES];
    unsigned shards = files->model.shards;
    for (unsigned i = 0; i < MU_MAX(shards, 1); i++) {
        assert_ok(
            shards ? mu_path_format(&path, "%s/model-%u-of-%u.safetensors", folder, i + 1, shards)
                   : mu_path_format(&path, "%s/model.safetensors", folder));
        MU_SET_TEXT(text, "{\"__metadata__\":{\"format\":\"pt\"}");
        mu_text_append(text, sizeof text, "%s}  ", files->shards[i].header);
        write_safetensors(state, path.text, text, files->shards[i].data, files->shards[i].size);
    }
    if (shards == 0)
        return;
    assert_ok(mu_path_format(&path, "%s/model.safetensors.index.json", folder));
    MU_SET_TEXT(text, "{\"metadata\":{},\"weight_map\":");
    mu_text_append(text, sizeof text, "{%s}}", files->weight_map + 1);
    write_text(state, path.text, text);
}

static void write_config(void **state, const char *folder, const tiny_model *model) {
    const char *type = model->model_type ? model->model_type : "mixtral";
    const char *sizes = "\"intermediate_size\": 4, \"num_local_experts\": 3";
    if (mu_text_starts_with(type, "qwen"))
        sizes = "\"intermediate_size\": 20, \"moe_intermediate_size\": 4, \"num_experts\": 3";
    char text[1024] = "";
    mu_text_append(text, sizeof text,
                   "{\"model_type\": \"%s\", \"hidden_size\": 6, \"num_hidden_layers\": 4, %s%s%s}",
                   type, sizes, model->settings ? ", " : "",
                   model->settings ? model->settings : "");
    mu_path path;
    assert_ok(mu_path_format(&path, "%s/config.json", folder));
    write_text(state, path.text, text);
}

void write_model(void **state, const char *folder, tiny_model model) {
    draft *files = test_calloc(1, sizeof *files);
    files->model = model;
    if (!model.layout)
        files->model.layout = &mixtral_layout;
    add_tensors(files);
    write_weights(state, folder, files);
    write_config(state, folder, &model);
    test_free(files);
}

void assert_weights(const mu_checkpoint *checkpoint, tiny_model model) {
    for (unsigned layer = 0; layer < TINY_LAYERS; layer++) {
        bool sparse = !(model.dense_layers >> layer & 1);
        assert_int_equal(mu_checkpoint_manifest(checkpoint)->sparse[layer], sparse);
        for (unsigned i = 0; sparse && i < TINY_EXPERTS * 3; i++) {
            uint8_t written[MATRIX_VALUES * 4];
            uint8_t read[MATRIX_VALUES * 4] = {0};
            size_t size = fill_matrix(&model, layer, i / 3, i % 3, written);
            assert_ok(mu_checkpoint_read(checkpoint, layer, i / 3, (mu_projection)(i % 3), 0,
                                         i % 3 == 2 ? TINY_HIDDEN : TINY_INNER, read));
            assert_memory_equal(read, written, size);
        }
    }
}
