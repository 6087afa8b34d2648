#include "support/tiny_gguf.h"

#include <string.h>

#include "support/input.h"
#include "tensor/gguf_writer.h"

static void add_number(mu_gguf_writer *writer, const char *prefix, const char *name,
                       uint32_t number) {
    char key[64] = "";
    mu_text_append(key, sizeof key, "%s.%s", prefix, name);
    MUST(mu_gguf_writer_copy_setting(
        writer, &(mu_gguf_setting){mu_reader_of(key, strlen(key)),
                                   mu_reader_of(&number, sizeof number), MU_GGUF_I32}));
}

static void add_settings(mu_gguf_writer *writer, tiny_gguf model) {
    MUST(mu_gguf_writer_add_text(writer, "general.architecture", model.architecture));
    MUST(mu_gguf_writer_add_bytes(writer, "tokenizer.bytes", "abc", 3));
    add_number(writer, "general", "alignment", MU_GGUF_ALIGNMENT);
    add_number(writer, model.architecture, "expert_count", TINY_EXPERTS);
    add_number(writer, model.architecture, "embedding_length", tiny_width(model.format));
    add_number(writer, model.architecture, "block_count", 2);
    add_number(writer, model.architecture, "nextn_predict_layers", 1);
}

static void add_tensor(mu_gguf_writer *writer, const char *name, const char *kind,
                       mu_gguf_tensor tensor) {
    mu_text_append(tensor.name, sizeof tensor.name, "blk.0.%s.%s", name, kind);
    MUST(mu_gguf_measure(&tensor));
    MUST(mu_gguf_writer_add_tensor(writer, &tensor, &(uint64_t){0}));
}

static void add_projection(mu_gguf_writer *writer, tiny_gguf model, const char *name,
                           uint64_t matrices) {
    uint64_t width = tiny_width(model.format);
    add_tensor(writer, name, "weight",
               (mu_gguf_tensor){.type = mu_formats[model.format].gguf_type,
                                .rank = 3,
                                .shape = {width, matrices * width, TINY_EXPERTS, 1}});
    if (model.biased)
        add_tensor(writer, name, "bias",
                   (mu_gguf_tensor){.rank = 2, .shape = {matrices * width, TINY_EXPERTS, 1, 1}});
}

size_t add_gguf_header(mu_buffer *out, tiny_gguf model) {
    MU_SCOPED(mu_gguf_writer_clear) mu_gguf_writer writer = {0};
    if (model.parts)
        MUST(mu_gguf_writer_number_part(&writer, model.part, model.parts, 0));
    if (model.part == 0) {
        add_settings(&writer, model);
        add_tensor(&writer, "ffn_norm", "weight",
                   (mu_gguf_tensor){.rank = 1, .shape = {4, 1, 1, 1}});
        add_projection(&writer, model, model.fused ? "ffn_gate_up_exps" : "ffn_gate_exps",
                       1 + model.fused);
        if (!model.fused)
            add_projection(&writer, model, "ffn_up_exps", 1);
    }
    if (model.part + 1 >= model.parts)
        add_projection(&writer, model, "ffn_down_exps", 1);

    MU_SCOPED(mu_buffer_clear) mu_buffer header = {0};
    MUST(mu_gguf_writer_finish(&writer, &header));
    add_bytes(out, mu_buffer_data(&header), header.size);
    return writer.data_bytes;
}
