#include "tensor/strip.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tensor/fingerprint.h"
#include "tensor/gguf_map.h"
#include "tensor/gguf_names.h"
#include "tensor/gguf_writer.h"

#define SOURCE_KEY "muster.source"
#define EXPERTS_KEY "muster.experts"
#define COPY_BYTES (4 * MU_MIB)

/* A tensor that is kept. */
typedef struct move {
    uint32_t part;
    uint64_t from, to, bytes;
} move;

typedef struct plan {
    const mu_checkpoint *checkpoint;
    mu_gguf_name name;
    mu_gguf_writer kept, experts;
    move *moves;
    size_t move_count, move_capacity;
} plan;

static void clear_plan(plan *self) {
    mu_gguf_writer_clear(&self->kept);
    mu_gguf_writer_clear(&self->experts);
    free(self->moves);
}

static mu_status open_part(const plan *self, uint32_t part, mu_path *path, int *fd,
                           uint64_t *size) {
    MU_TRY(mu_gguf_name_part(&self->name, part + 1, path));
    return mu_file_open(path->text, fd, size);
}

static bool is_about_parts(const mu_gguf_setting *setting) {
    static const char prefix[] = "split.";
    return setting->key.left >= strlen(prefix) &&
           memcmp(setting->key.at, prefix, strlen(prefix)) == 0;
}

static mu_status plan_tensor(plan *self, uint32_t part, const mu_gguf_tensor *tensor) {
    if (mu_gguf_is_expert(tensor->name, mu_checkpoint_manifest(self->checkpoint)->layers))
        return mu_gguf_writer_add_tensor(&self->experts, tensor, &(uint64_t){0});
    if (!mu_gguf_type_is_known(tensor->type))
        return MU_ERROR(MU_UNIMPLEMENTED, "%s: its type, number %u, is newer than this release",
                        tensor->name, tensor->type);
    MU_TRY(MU_RESERVE(self->moves, self->move_capacity, self->move_count + 1));
    move *added = &self->moves[self->move_count++];
    *added = (move){part, tensor->offset, .bytes = tensor->bytes};
    return mu_gguf_writer_add_tensor(&self->kept, tensor, &added->to);
}

static mu_status plan_file(plan *self, uint32_t part, int fd, uint64_t size) {
    MU_SCOPED(mu_gguf_clear) mu_gguf file = {0};
    MU_TRY(mu_gguf_read(fd, size, &file));
    if (part == 0)
        self->kept.alignment = file.alignment;
    for (size_t i = 0; part == 0 && i < file.setting_count; i++)
        if (!is_about_parts(&file.settings[i]))
            MU_TRY(mu_gguf_writer_copy_setting(&self->kept, &file.settings[i]));
    for (size_t i = 0; i < file.tensor_count; i++)
        MU_TRY(plan_tensor(self, part, &file.tensors[i]));
    return MU_OK;
}

static mu_status plan_part(plan *self, uint32_t part) {
    mu_path path;
    MU_SCOPED(mu_fd_drop) int fd = -1;
    uint64_t size = 0;
    MU_TRY(open_part(self, part, &path, &fd, &size));
    return mu_within(plan_file(self, part, fd, size), "%s", path.text);
}

static mu_status describe_experts(plan *self) {
    mu_gguf_writer *kept = &self->kept;
    MU_SCOPED(mu_buffer_clear) mu_buffer table = {0};
    MU_TRY(mu_gguf_writer_finish(&self->experts, &table));
    MU_TRY(mu_gguf_writer_number_part(kept, 0, 2, kept->tensor_count + self->experts.tensor_count));
    MU_TRY(mu_gguf_writer_add_text(kept, MU_STRIPPED_KEY,
                                   mu_checkpoint_manifest(self->checkpoint)->fingerprint));
    MU_TRY(mu_gguf_writer_add_text(kept, SOURCE_KEY,
                                   mu_path_base(mu_checkpoint_path(self->checkpoint))));
    return mu_gguf_writer_add_bytes(kept, EXPERTS_KEY, mu_buffer_data(&table), table.size);
}

static mu_status copy_tensor(const plan *self, move tensor, uint8_t *buffer, int out,
                             const char *name) {
    mu_path path;
    MU_SCOPED(mu_fd_drop) int fd = -1;
    MU_TRY(open_part(self, tensor.part, &path, &fd, &(uint64_t){0}));
    for (uint64_t done = 0; done < tensor.bytes; done += COPY_BYTES) {
        size_t size = (size_t)MU_MIN(tensor.bytes - done, COPY_BYTES);
        MU_TRY(mu_within(mu_file_read_at(fd, tensor.from + done, size, buffer), "%s", path.text));
        MU_TRY(mu_within(mu_file_write_at(out, tensor.to + done, size, buffer), "%s", name));
    }
    return MU_OK;
}

mu_status mu_strip_check(const mu_checkpoint *checkpoint) {
    const char *path = mu_checkpoint_path(checkpoint);
    if (!mu_is_gguf_name(path))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "%s is not GGUF: convert it with llama.cpp's convert_hf_to_gguf.py", path);
    return MU_OK;
}

mu_status mu_strip_write(const mu_checkpoint *checkpoint, int fd, const char *name) {
    MU_SCOPED(clear_plan)
    plan self = {checkpoint, .name = mu_gguf_name_parse(mu_checkpoint_path(checkpoint))};
    for (uint32_t part = 0; part < MU_MAX(self.name.parts, 1); part++)
        MU_TRY(plan_part(&self, part));
    MU_TRY(describe_experts(&self));
    uint64_t data_start = 0;
    MU_SCOPED(mu_free_drop) uint8_t *buffer = NULL;
    MU_TRY(MU_NEW_ARRAY(buffer, COPY_BYTES));
    MU_TRY(mu_within(mu_gguf_writer_start_file(&self.kept, fd, &data_start), "%s", name));
    for (size_t i = 0; i < self.move_count; i++) {
        self.moves[i].to += data_start;
        MU_TRY(copy_tensor(&self, self.moves[i], buffer, fd, name));
    }
    return MU_OK;
}

mu_status mu_stripped_read(int fd, uint64_t size, mu_stripped *out) {
    MU_SCOPED(mu_gguf_clear) mu_gguf file = {0};
    mu_reader table;
    MU_TRY(mu_gguf_read(fd, size, &file));
    if (!mu_gguf_has(&file, MU_STRIPPED_KEY))
        return MU_ERROR(MU_NOT_FOUND, "it is not a stripped file");
    MU_TRY(mu_gguf_text(&file, MU_STRIPPED_KEY, out->fingerprint, sizeof out->fingerprint));
    MU_TRY(mu_fingerprint_check(out->fingerprint));
    MU_TRY(mu_gguf_text(&file, SOURCE_KEY, out->source, sizeof out->source));
    MU_TRY(mu_gguf_bytes(&file, EXPERTS_KEY, &table));
    out->kept = file.tensor_count;
    return mu_within(mu_gguf_read_table(table, &out->experts), EXPERTS_KEY);
}

void mu_stripped_clear(mu_stripped *stripped) {
    mu_gguf_clear(&stripped->experts);
}
