/* One safetensors file, as the first weights of a run. An input is the file as it is, or else its
 * header and its data. */
#include "base/file.h"
#include "coordinator/training/checkpoint_manifest.h"
#include "support/files.h"
#include "support/input.h"
#include "support/training.h"
#include "tensor/dtype.h"
#include "tensor/tensor_file.h"

#define PATH "weights.safetensors"

static mu_status scan(void) {
    MU_SCOPED(mu_tensor_file_clear) mu_tensor_file file = MU_NO_TENSOR_FILE;
    MUST(mu_file_open(PATH, &file.fd, &file.size));
    MU_TRY(mu_tensor_file_scan(&file));

    uint64_t header_bytes = 0;
    MUST(mu_file_read_at(file.fd, 0, sizeof header_bytes, &header_bytes));
    uint64_t explained = sizeof header_bytes + header_bytes;
    for (size_t i = 0; i < file.count; i++) {
        const mu_stored_tensor *tensor = &file.tensors[i];
        CHECK(tensor->offset <= file.size && tensor->bytes <= file.size - tensor->offset);
        CHECK(mu_tensor_file_find(&file, tensor->name) == tensor);
        explained += tensor->bytes;
    }
    CHECK(explained == file.size);
    return MU_OK;
}

mu_status fuzz_one(mu_reader input) {
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    if (take_choice(&input, 2) == 0)
        add_bytes(&file, input.at, input.left);
    else
        take_safetensors(&input, &file);
    write_file(PATH, contents_of(&file));
    MU_TRY(scan());

    mu_run_settings settings = settings_for(MU_ADAMW);
    MU_SCOPED(mu_saved_run_clear) mu_saved_run run = {0};
    MU_TRY(mu_saved_run_import(PATH, &settings, &run));
    check_saving(&run);
    return train(&run);
}

void fuzz_begin(void) {
    mu_path path = write_example_run(MU_ADAMW);
    mu_buffer whole = {0};
    mu_buffer pieces = {0};
    MUST(mu_path_format(&path, "%s/" MU_MODEL_FILE, path.text));
    add_text(&whole, "0");
    add_file(&whole, path.text);
    add_text(&pieces, "1");
    add_safetensors(&pieces, path.text);
    sow(&whole);
    sow(&pieces);

    for (mu_dtype dtype = MU_F32; dtype <= MU_BOOL; dtype++) {
        const mu_dtype_info *type = mu_dtype_lookup(dtype);
        if (!type->safetensors_name)
            continue;
        add_format(&pieces,
                   "1{\"a1\":{\"dtype\":\"%s\",\"shape\":[%zu,1],\"data_offsets\":[0,8]},"
                   "\"a01\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[8,12]},"
                   "\"none\":{\"dtype\":\"F16\",\"shape\":[0],\"data_offsets\":[12,12]}}" CUT
                   "012345670123",
                   type->safetensors_name, 8 / type->bytes);
        sow(&pieces);
    }
}
