/* A Hugging Face folder. An input is how to quantise it, and then config.json, the index, a pattern
 * for the weights, and a list for each shard with lines of "NAME DTYPE SIZE...". The offsets are
 * made to fit, so that a changed shape gets past the checks that safetensors_fuzz.c covers. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "support/experts.h"
#include "support/files.h"
#include "support/input.h"
#include "tensor/dtype.h"
#include "tensor/family.h"
#include "tensor/json.h"

#define ROOT "models"
#define FOLDER ROOT "/model"
#define MOST_DATA_BYTES MU_MIB

enum {
    WIDTH = 32,
    EXPERTS = 2
};

/* Leaves out a tensor that is too large. */
static void declare(json_t *header, const char *line, uint64_t *data_bytes) {
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    MUST(mu_strings_split(&words, line, " "));
    if (words.count < 2)
        return;
    const mu_dtype_info *type = mu_dtype_lookup(mu_dtype_named(words.items[1]));
    uint64_t bytes = type ? type->bytes : 1;
    MU_SCOPED(json_t_drop) json_t *shape = json_array();
    for (size_t i = 2; i < words.count; i++) {
        uint64_t size = MU_MIN(strtoull(words.items[i], NULL, 10), MOST_DATA_BYTES);
        bytes = MU_MIN(bytes * size, MOST_DATA_BYTES);
        json_array_append_new(shape, json_integer((json_int_t)size));
    }
    uint64_t end = *data_bytes + bytes;
    json_t *entry = json_pack("{s:s, s:O, s:[I,I]}", "dtype", words.items[1], "shape", shape,
                              "data_offsets", (json_int_t)*data_bytes, (json_int_t)end);
    if (end >= MOST_DATA_BYTES)
        json_decref(entry);
    else if (json_object_set_new(header, words.items[0], entry) == 0)
        *data_bytes = end;
}

static void write_shard(const char *path, mu_reader *input, mu_reader pattern) {
    MU_SCOPED(mu_free_drop) char *list = take_text(input);
    MU_SCOPED(json_t_drop) json_t *header = json_object();
    uint64_t data_bytes = 0;
    for (char *rest = list; rest;)
        declare(header, strsep(&rest, "\n"), &data_bytes);

    MU_SCOPED(mu_free_drop) char *text = json_dumps(header, JSON_COMPACT);
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    add_bytes(&file, &(uint64_t){strlen(text)}, sizeof(uint64_t));
    add_text(&file, text);
    add_repeated(&file, pattern, data_bytes);
    write_file(path, contents_of(&file));
}

mu_status fuzz_one(mu_reader input) {
    uint32_t quantize = 4 * (uint32_t)take_choice(&input, 3);
    renew_folder(FOLDER);
    write_file(FOLDER "/config.json", take_piece(&input));
    mu_reader index = take_piece(&input);
    mu_reader pattern = take_piece(&input);
    if (index.left > 0)
        write_file(FOLDER "/model.safetensors.index.json", index);
    write_shard(index.left > 0 ? FOLDER "/1" : FOLDER "/model.safetensors", &input, pattern);
    if (input.left > 0)
        write_shard(FOLDER "/2", &input, pattern);

    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    return serve_model(ROOT, "model", quantize, &checkpoint);
}

/* A way to write a role's matrices: a tensor of values or codes, and perhaps one of scales. */
typedef struct coding {
    const char *scheme;
    struct {
        const char *suffix, *dtype;
        unsigned rows, columns; /* of one matrix */
        const char *depth;
    } tensors[2];
} coding;

static const coding floats = {"null", {{"", "BF16", WIDTH, WIDTH, ""}}};
static const coding fp8 = {"{\"quant_method\": \"fp8\", \"weight_block_size\": [16, 16]}",
                           {{"", "F8_E4M3", WIDTH, WIDTH, ""}, {"_scale_inv", "F32", 2, 2, ""}}};
static const coding fp4 = {"{\"quant_method\": \"mxfp4\"}",
                           {{"_blocks", "U8", WIDTH, 1, " 16"}, {"_scales", "U8", WIDTH, 1, ""}}};

/* A seed's last layer is its only one with experts. */
static unsigned layer_of(const mu_family *family) {
    return family->sparsity != MU_SPARSE_ALWAYS;
}

static void add_name(mu_buffer *seed, const mu_family *family, const mu_tensor_role *role,
                     unsigned expert, const char *suffix, const char *dtype) {
    const char *number = strchr(role->name, '#');
    if (number)
        add_format(seed, "model.layers.%u.%.*s%u%s%s %s", layer_of(family),
                   (int)(number - role->name), role->name, expert, number + 1, suffix, dtype);
    else
        add_format(seed, "model.layers.%u.%s%s %s %d", layer_of(family), role->name, suffix, dtype,
                   EXPERTS);
}

static void add_role(mu_buffer *seed, const mu_family *family, const mu_tensor_role *role,
                     const coding *code, unsigned expert) {
    for (size_t i = 0; i < MU_COUNT(code->tensors) && code->tensors[i].suffix; i++) {
        unsigned rows = code->tensors[i].rows * role->weave.matrices;
        unsigned columns = code->tensors[i].columns;
        bool transposed = role->weave.transposed && code == &floats;
        add_name(seed, family, role, expert, code->tensors[i].suffix, code->tensors[i].dtype);
        add_format(seed, " %u %u%s\n", transposed ? columns : rows, transposed ? rows : columns,
                   code->tensors[i].depth);
    }
    if (family->traits.biased) {
        add_name(seed, family, role, expert, "_bias", "F16");
        add_format(seed, " %u\n", WIDTH * role->weave.matrices);
    }
}

/* With every family's settings, for mutations to move between them. */
static void add_config(mu_buffer *seed, const mu_family *family, const coding *code) {
    add_format(
        seed,
        "{\"model_type\": \"%s\", \"quantization_config\": %s, \"transformers_weights\": "
        "null, \"text_config\": {\"hidden_size\": %d, \"%s\": %d, \"num_experts\": %d, "
        "\"num_local_experts\": null, \"hidden_act\": \"silu\", \"swiglu_limit\": 7.0, "
        "\"eps\": NaN, \"num_hidden_layers\": %u, \"first_k_dense_replace\": 1, "
        "\"decoder_sparse_step\": 1, \"mlp_only_layers\": [0], \"moe_layers\": [1], "
        "\"interleave_moe_layer_step\": 2, \"mlp_layer_types\": [\"dense\", \"sparse\"]}}" CUT,
        family->model_type, code->scheme, WIDTH, family->inner_key, WIDTH, EXPERTS,
        layer_of(family) + 1);
}

static void sow_model(const mu_family *family, const mu_expert_layout *layout, const coding *code,
                      bool sharded) {
    mu_buffer seed = {0};
    add_text(&seed, code == &floats && sharded ? "2" : "0");
    add_config(&seed, family, code);
    add_text(&seed, sharded ? "{\"weight_map\": {\"a\": \"1\", \"b\": \"2\"}}" CUT : CUT);
    add_text(&seed, "0123" CUT);
    for (size_t i = 0; i < MU_COUNT(layout->roles) && layout->roles[i].name; i++) {
        const mu_tensor_role *role = &layout->roles[i];
        for (unsigned expert = 0; expert < (strchr(role->name, '#') ? EXPERTS : 1); expert++)
            add_role(&seed, family, role, code, expert);
        if (sharded && i == 0)
            add_text(&seed, CUT);
    }
    sow(&seed);
}

void fuzz_begin(void) {
    MU_SCOPED(mu_strings_clear) mu_strings types = {0};
    MUST(mu_family_list(&types));
    for (size_t i = 0; i < types.count; i++) {
        const mu_family *family = NULL;
        MUST(mu_family_find(types.items[i], &family));
        for (size_t j = 0; j < MU_COUNT(family->layouts) && family->layouts[j]; j++) {
            const mu_expert_layout *layout = family->layouts[j];
            sow_model(family, layout, &floats, j > 0);
            sow_model(family, layout, layout->roles[0].weave.transposed ? &fp4 : &fp8, j == 0);
        }
    }
}
