/* What a coordinator starts again from: a run's checkpoint, or a backup. Checksums that an input
 * leaves out are put in, so that it gets past them. */
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "client/cli/backup/archive.h"
#include "coordinator/training/checkpoint_manifest.h"
#include "support/files.h"
#include "support/input.h"
#include "support/training.h"
#include "tensor/json.h"

#define RUN "run"
#define CHECKPOINT RUN "/step-00000001"
#define AROUND "around"
#define RESTORED AROUND "/restored"

static void take_tensors(mu_reader *input, const char *name, json_t *seals) {
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    mu_path path;
    take_safetensors(input, &file);
    MUST(mu_path_format(&path, CHECKPOINT "/%s", name));
    write_file(path.text, contents_of(&file));
    MUST(mu_json_put(seals, name,
                     json_pack("{s:I, s:s}", "size", (json_int_t)file.size, "xxh128",
                               mu_checksum_of(mu_buffer_data(&file), file.size).text)));
}

static void write_manifest(mu_reader given, json_t *seals) {
    MU_SCOPED(json_t_drop) json_t *manifest = NULL;
    if (mu_failed(mu_json_parse((const char *)given.at, given.left, &manifest)) ||
        !json_is_object(manifest) || json_object_get(manifest, "checksum")) {
        write_file(CHECKPOINT "/" MU_MANIFEST_FILE, given);
        return;
    }
    if (!json_object_get(manifest, "files"))
        json_object_set(manifest, "files", seals);
    MU_SCOPED(mu_free_drop) char *members = json_dumps(manifest, JSON_EMBED);
    MU_SCOPED(mu_free_drop) char *covered = NULL;
    MU_SCOPED(mu_buffer_clear) mu_buffer text = {0};
    MUST(mu_text_format(&covered, "\", %s}", members));
    add_format(&text, "{\n  \"checksum\": \"%s%s", mu_checksum_of(covered, strlen(covered)).text,
               covered);
    write_file(CHECKPOINT "/" MU_MANIFEST_FILE, contents_of(&text));
}

/* The manifest, the weights and the optimiser's moments. */
static mu_status resume(mu_reader input) {
    MU_SCOPED(json_t_drop) json_t *seals = json_object();
    mu_reader manifest = take_piece(&input);
    MUST(mu_folder_create(CHECKPOINT));
    take_tensors(&input, MU_MODEL_FILE, seals);
    take_tensors(&input, MU_OPTIMIZER_FILE, seals);
    write_manifest(manifest, seals);

    MU_SCOPED(mu_saved_run_clear) mu_saved_run run = {0};
    mu_status skipped;
    MU_TRY(mu_checkpoints_read_newest(RUN, &(mu_log){0}, &run, &skipped));
    check_saving(&run);
    return train(&run);
}

static void sow_checkpoint(mu_optimizer optimizer) {
    mu_path folder = write_example_run(optimizer);
    mu_path path;
    MUST(mu_path_format(&path, "%s/" MU_MANIFEST_FILE, folder.text));
    MU_SCOPED(json_t_drop) json_t *manifest = json_load_file(path.text, 0, NULL);
    json_object_del(manifest, "checksum");
    json_object_del(manifest, "files");
    MU_SCOPED(mu_free_drop) char *text = json_dumps(manifest, JSON_COMPACT);

    mu_buffer seed = {0};
    add_format(&seed, "0%s" CUT, text);
    static const char *const names[] = {MU_MODEL_FILE, MU_OPTIMIZER_FILE};
    for (size_t i = 0; i < MU_COUNT(names); i++) {
        MUST(mu_path_format(&path, "%s/%s", folder.text, names[i]));
        if (mu_path_exists(path.text))
            add_safetensors(&seed, path.text);
    }
    sow(&seed);
}

MU_DEFINE_DROP(FILE, fclose);

/* nftw has no context. */
static struct {
    mu_archive archive;
    uint64_t digest; /* of the files, in any order */
} walk;

static int add_to_backup(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info;
    CHECK(place->level == 0 || mu_path_is_within(path, RESTORED));
    if (kind != FTW_F)
        return 0;
    MU_SCOPED(mu_buffer_clear) mu_buffer file = {0};
    const char *name = path + strlen(RESTORED "/");
    add_file(&file, path);
    MUST(mu_archive_add_bytes(&walk.archive, name, file.size ? mu_buffer_data(&file) : (void *)"",
                              file.size));
    walk.digest += mu_hash_of(mu_buffer_data(&file), file.size, mu_hash_of(name, strlen(name), 0));
    return 0;
}

/* Checks that nothing was written beside the restored folder. Returns its digest. */
static uint64_t back_up(mu_buffer *out) {
    MU_SCOPED(mu_free_drop) char *bytes = NULL;
    size_t size = 0;
    MU_SCOPED(FILE_drop) FILE *file = open_memstream(&bytes, &size);
    walk.archive = (mu_archive){.file = file};
    walk.digest = 0;
    MUST(mu_archive_begin_writing(&walk.archive));
    CHECK(nftw(AROUND, add_to_backup, 1, FTW_PHYS) == 0);
    MUST(mu_archive_finish(&walk.archive));
    mu_archive_clear(&walk.archive);
    add_bytes(out, bytes, size);
    return walk.digest;
}

static mu_status unpack(const mu_buffer *backup) {
    MU_SCOPED(FILE_drop) FILE *file = fmemopen(mu_buffer_data(backup), backup->size, "r");
    MU_SCOPED(mu_archive_clear) mu_archive archive = {.file = file};
    renew_folder(RESTORED);
    return mu_archive_unpack(&archive, RESTORED);
}

static mu_status restore(mu_reader input) {
    MU_SCOPED(mu_buffer_clear) mu_buffer backup = {0};
    add_bytes(&backup, input.at, input.left);
    add_format(&backup, "%s\n", mu_checksum_of(input.at, input.left).text);
    mu_status unpacked = unpack(&backup);
    mu_buffer_clear(&backup);
    uint64_t digest = back_up(&backup);
    MU_TRY(unpacked);

    MUST(unpack(&backup));
    CHECK(back_up(&backup) == digest);
    return MU_OK;
}

mu_status fuzz_one(mu_reader input) {
    return take_choice(&input, 2) == 0 ? resume(input) : restore(input);
}

void fuzz_begin(void) {
    for (mu_optimizer optimizer = MU_ADAMW; optimizer <= MU_FEDADAM; optimizer++)
        sow_checkpoint(optimizer);
    sow_text("1muster backup 1\n3 ca.pem\nabc0 runs/r-1/run\n2 runs/r-1/step-1/a b\n\n\nend\n");
}
