/* A GGUF model, served and then stripped. An input is how to quantise it, and then a pattern for
 * the weights and the start of each of one or two files. The pattern fills a file as far as its
 * header needs, since the weights of most formats would not fit in an input. */
#include <fcntl.h>

#include "base/file.h"
#include "support/experts.h"
#include "support/files.h"
#include "support/input.h"
#include "support/tiny_gguf.h"
#include "tensor/strip.h"

#define ROOT "models"
#define STRIPPED "stripped.gguf"
#define MOST_DATA_BYTES (512 * MU_KIB)

static mu_status read_stripped(const char *path, mu_stripped *out) {
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    MUST(mu_file_open(path, &fd, &size));
    return mu_stripped_read(fd, size, out);
}

static size_t measure_data(mu_reader start) {
    MU_SCOPED(mu_gguf_clear) mu_gguf table = {0};
    uint64_t data_bytes = 0;
    if (!mu_failed(mu_gguf_read_table(start, &table)))
        for (size_t i = 0; i < table.tensor_count; i++)
            data_bytes = MU_MAX(data_bytes, table.tensors[i].offset + table.tensors[i].bytes);
    return MU_MIN(data_bytes, MOST_DATA_BYTES);
}

static void write_part(const char *path, mu_reader start, mu_reader pattern) {
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    add_bytes(&file, start.at, start.left);
    add_repeated(&file, pattern, measure_data(start));
    write_file(path, contents_of(&file));
}

static mu_status strip(const mu_checkpoint *checkpoint) {
    MU_SCOPED(mu_fd_drop) int fd = open(STRIPPED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    MU_TRY(mu_strip_write(checkpoint, fd, STRIPPED));
    MU_SCOPED(mu_stripped_clear) mu_stripped stripped = {0};
    MUST(read_stripped(STRIPPED, &stripped));
    CHECK(mu_text_equal(stripped.fingerprint, mu_checkpoint_manifest(checkpoint)->fingerprint));
    CHECK(stripped.experts.tensor_count > 0);
    return MU_OK;
}

mu_status fuzz_one(mu_reader input) {
    uint32_t quantize = 4 * (uint32_t)take_choice(&input, 3);
    mu_reader pattern = take_piece(&input);
    mu_reader first = take_piece(&input);
    const char *path = input.left > 0 ? ROOT "/a-00001-of-00002.gguf" : ROOT "/a.gguf";
    renew_folder(ROOT);
    write_part(path, first, pattern);
    if (input.left > 0)
        write_part(ROOT "/a-00002-of-00002.gguf", input, pattern);

    MU_SCOPED(mu_stripped_clear) mu_stripped stripped = {0};
    mu_status as_stripped = read_stripped(path, &stripped);
    if (as_stripped.code != MU_NOT_FOUND)
        return as_stripped;
    MU_SCOPED(mu_checkpoint_drop) mu_checkpoint *checkpoint = NULL;
    MU_TRY(serve_model(ROOT, mu_path_base(path), quantize, &checkpoint));
    return strip(checkpoint);
}

static void sow_model(const char *quantize, tiny_gguf model) {
    mu_buffer seed = {0};
    add_format(&seed, "%s0123" CUT, quantize);
    add_gguf_header(&seed, model);
    if (++model.part < model.parts) {
        add_text(&seed, CUT);
        add_gguf_header(&seed, model);
    }
    sow(&seed);
}

void fuzz_begin(void) {
    for (mu_format format = MU_FORMAT_F32; format < MU_FORMATS; format++)
        sow_model("0", (tiny_gguf){"llama", format, .fused = format % 2});
    sow_model("1", (tiny_gguf){"qwen3moe", MU_FORMAT_F16, .parts = 2});
    sow_model("2", (tiny_gguf){"llama4", MU_FORMAT_BF16, .fused = true});
    sow_model("0", (tiny_gguf){"gpt-oss", MU_MXFP4, .biased = true});

    /* Checking the last seed has stripped it. */
    mu_buffer seed = {0};
    if (mu_path_exists(STRIPPED)) {
        add_text(&seed, "0" CUT);
        add_file(&seed, STRIPPED);
        sow(&seed);
    }
}
