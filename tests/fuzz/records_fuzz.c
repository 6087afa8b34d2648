/* A run's stored record. Its settings then steer a step, and go into a checkpoint's manifest. The
 * folder and the port that they name are never opened. */
#include <float.h>

#include "coordinator/training/checkpoint_manifest.h"
#include "coordinator/training/config.h"
#include "coordinator/training/run.h"
#include "services.h"
#include "support/files.h"
#include "support/input.h"
#include "support/mutator.h"
#include "support/training.h"

#define RECORD "run"

message_type input_type;

static mu_blob *pack(const mu_run_settings *settings) {
    mu_pb_run_settings message = mu_settings_to_message(settings);
    mu_blob *bytes = NULL;
    MUST(mu_control_pack(&message.base, &bytes));
    return bytes;
}

static mu_reader bytes_of(const mu_blob *blob) {
    return mu_reader_of(blob->data, blob->size);
}

/* Each order of an admin's writes the record again, which must change no setting. */
static void check_rewriting(const mu_run_settings *settings) {
    mu_pb_run_settings message = mu_settings_to_message(settings);
    mu_run writer = {.folder = {"."}, .wire_settings = &message};
    MUST(mu_run_record_write(&writer, MU_RUN_PAUSED));
    MU_SCOPED(mu_pb_drop) mu_pb_run_record *record = NULL;
    mu_run_settings again;
    MUST(mu_run_record_read(".", &record, &again));
    MU_SCOPED(mu_blob_drop) mu_blob *before = pack(settings);
    MU_SCOPED(mu_blob_drop) mu_blob *after = pack(&again);
    CHECK(are_same(bytes_of(before), bytes_of(after)));
}

static void check_config(const mu_run_settings *settings, uint64_t round) {
    MU_SCOPED(mu_messages_clear) mu_messages config = {0};
    MUST(mu_config_for_round(settings, round, &config));
    CHECK(config.count >= 1 && config.count <= settings->config_count + 1);
}

/* A run that has one trainer either waits, and says for what, or gives it work. */
static void check_course(const mu_run_settings *settings, uint32_t started_with) {
    mu_course course;
    mu_course_init(&course, settings, 0);
    if (started_with)
        mu_course_release(&course, started_with);
    mu_course_begin(&course, 1, 0, 0, 0);
    mu_trainer_entry *trainer = NULL;
    MUST(mu_crew_join(&course.crew, &(mu_identity){0},
                      &MU_PB(join_run_request, .name = "a", .client = 1), 0, &trainer));
    CHECK(trainer->batch_size > 0 && trainer->accumulation > 0);
    CHECK(mu_course_advance(&course, 0) > 0);
    char awaited[256];
    mu_course_describe_wait(&course, awaited, sizeof awaited);
    CHECK(*awaited);
    if (mu_course_state(&course) == MU_RUN_RUNNING)
        CHECK(mu_course_wants(&course, trainer, mu_course_share(&course)));
    mu_crew_clear(&course.crew);
}

static void check_manifest(const mu_run_settings *settings, const mu_saved_run *run) {
    mu_checkpoint_files files = mu_checkpoint_files_for(settings->optimizer, &run->state);
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MUST(mu_checkpoint_manifest_format(&run->layout, settings, &run->state, &files, &text));
    mu_text_trim(text);
    MU_SCOPED(mu_saved_run_clear) mu_saved_run parsed = {0};
    MUST(mu_checkpoint_manifest_parse(text, &parsed, &files));
    CHECK(parsed.optimizer == settings->optimizer);
}

/* No settings that are accepted let a sound push make a weight NaN or infinite. */
static void check_step(const mu_run_settings *settings) {
    float values[] = {0, FLT_MIN, -1, 1e9F};
    mu_tensor tensor = {"w", MU_F32, 1, (uint64_t[]){MU_COUNT(values)}, .data = values};
    MU_SCOPED(mu_layout_clear) mu_layout given = {0};
    MU_SCOPED(mu_saved_run_clear) mu_saved_run run = {0};
    MUST(mu_layout_of_tensors(&tensor, 1, &given));
    MUST(mu_layout_copy_for(settings, &given, &run.layout));
    MUST(mu_parts_pack(&run.layout, &tensor.data, &run.state.weights));
    MU_SCOPED(mu_push_drop) mu_push *push = open_push(&run.layout, MU_COMPRESS_NONE);
    MUST(mu_push_add(push, run.state.weights.blobs[0]));
    take_step(&run.layout, settings, push, &run.state);
    MUST(mu_weights_check_part(&run.layout, 0, run.state.weights.blobs[0]));
    check_manifest(settings, &run);
}

mu_status fuzz_one(mu_reader input) {
    write_file(RECORD, input);
    MU_SCOPED(mu_pb_drop) mu_pb_run_record *record = NULL;
    mu_run_settings settings;
    MU_TRY(mu_run_record_read(".", &record, &settings));
    check_rewriting(&settings);
    check_config(&settings, 1);
    check_config(&settings, UINT32_MAX);
    check_course(&settings, record->started_with);
    check_step(&settings);
    return MU_OK;
}

/* No RPC carries a record, so the schema knows only the settings inside it. */
static void declare_record(void) {
    const message_type *creation = type_of_method(&mu_rpc_coordinator_create_run)->request.message;
    field_type settings = creation->fields[0];
    CHECK(mu_text_equal(settings.name, "settings"));
    for (unsigned i = 0; i < mu_pb_run_record_descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &mu_pb_run_record_descriptor.fields[i];
        field_type type = field->descriptor == &mu_pb_run_settings_descriptor
                              ? settings
                              : (field_type){.name = field->name};
        type.number = field->id;
        declare_field(&input_type, type);
    }
}

static void sow_record(mu_run_settings settings) {
    mu_pb_run_settings message = mu_settings_to_message(&settings);
    MUST(mu_run_record_write(&(mu_run){.folder = {"."}, .wire_settings = &message}, 0));
    mu_buffer seed = {0};
    add_file(&seed, RECORD);
    sow(&seed);
}

void fuzz_begin(void) {
    declare_record();
    for (mu_optimizer optimizer = MU_ADAMW; optimizer <= MU_FEDADAM; optimizer++)
        sow_record(settings_for(optimizer));

    static const char *const config[] = {"a=1", "2:a=0.5", "b=true", "c=\"3\""};
    mu_run_settings settings = settings_for(MU_SGD);
    settings.config = config;
    settings.config_count = MU_COUNT(config);
    settings.buffers = (const char *[]){"*.mask"};
    settings.buffer_count = 1;
    settings.flower = ":0";
    settings.asynchronous = true;
    settings.total_steps = 10;
    settings.clip_norm = 1;
    sow_record(settings);
}
