#include "coordinator/training/checkpoint_manifest.h"

#include <string.h>

#include "base/text.h"
#include "coordinator/training/layout_json.h"
#include "coordinator/training/optimizer.h"

#define FORMAT_VERSION 1

/* Every version opens so, with the checksum of all the text that follows its digits. That is how a
 * later version is told from a damaged number. */
#define OPENING "{\n  \"checksum\": \""

enum {
    DIGITS_AT = sizeof OPENING - 1,
    COVERED_AT = DIGITS_AT + MU_CHECKSUM_DIGITS
};

mu_checkpoint_files mu_checkpoint_files_for(mu_optimizer optimizer,
                                            const mu_training_state *state) {
    mu_checkpoint_files files = {0};
    for (size_t i = 0; i < MU_MOMENTS; i++)
        if (state->moments[i].count > 0)
            files.moments[i] = mu_optimizer_lookup(optimizer)->moments[i];
    return files;
}

bool mu_checkpoint_has_moments(const mu_checkpoint_files *files) {
    return files->moments[0] || files->moments[1];
}

static json_int_t clamped(uint64_t count) {
    return (json_int_t)MU_MIN(count, INT64_MAX);
}

static json_t *optimizer_to_json(const mu_run_settings *settings,
                                 const mu_checkpoint_files *files) {
    return json_pack("{s:s, s:[s*,s*], s:b, s:f, s:f, s:f, s:f, s:f, s:f}", "name",
                     mu_optimizer_lookup(settings->optimizer)->name, "moments", files->moments[0],
                     files->moments[1], "deltas", settings->deltas, "beta1", settings->beta1,
                     "beta2", settings->beta2, "epsilon", settings->epsilon, "momentum",
                     settings->momentum, "weight_decay", settings->weight_decay, "clip_norm",
                     settings->clip_norm);
}

static json_t *schedule_to_json(const mu_run_settings *settings, uint64_t step) {
    return json_pack("{s:f, s:f, s:I, s:I, s:f}", "learning_rate", settings->learning_rate,
                     "lr_min", settings->lr_min, "warmup_steps", clamped(settings->warmup_steps),
                     "total_steps", clamped(settings->total_steps), "next_rate",
                     mu_schedule_rate(settings, step));
}

static json_t *seal_to_json(const mu_file_seal *seal) {
    return json_pack("{s:I, s:s}", "size", clamped(seal->size), "xxh128", seal->checksum.text);
}

static json_t *files_to_json(const mu_checkpoint_files *files) {
    if (!mu_checkpoint_has_moments(files))
        return json_pack("{s:o}", MU_MODEL_FILE, seal_to_json(&files->model));
    return json_pack("{s:o, s:o}", MU_MODEL_FILE, seal_to_json(&files->model), MU_OPTIMIZER_FILE,
                     seal_to_json(&files->optimizer));
}

static mu_checksum own_checksum(const char *text) {
    return mu_checksum_of(text + COVERED_AT, strlen(text + COVERED_AT));
}

mu_status mu_checkpoint_manifest_format(const mu_layout *layout, const mu_run_settings *settings,
                                        const mu_training_state *state,
                                        const mu_checkpoint_files *files, char **out) {
    MU_SCOPED(json_t_drop) json_t *manifest = NULL;
    manifest = json_pack("{s:s, s:i, s:I, s:I, s:I, s:o, s:o, s:o, s:o}", "checksum",
                         mu_checksum_of("", 0).text, /* holds the place */
                         "version", FORMAT_VERSION, "step", clamped(state->step), "samples",
                         clamped(state->samples), "trainers", clamped(state->trainers), "optimizer",
                         optimizer_to_json(settings, files), "schedule",
                         schedule_to_json(settings, state->step), "files", files_to_json(files),
                         "tensors", mu_layout_to_json(layout));
    MU_TRY(mu_allocated(manifest));
    MU_SCOPED(mu_free_drop) char *text = NULL;
    MU_TRY(mu_allocated(text = json_dumps(manifest, JSON_INDENT(2) | JSON_REAL_PRECISION(15))));
    memcpy(text + DIGITS_AT, own_checksum(text).text, MU_CHECKSUM_DIGITS);
    return mu_text_format(out, "%s\n", text);
}

static void remove_carriage_returns(char *text) {
    char *kept = text;
    for (const char *at = text; *at; at++)
        if (at[0] != '\r' || at[1] != '\n')
            *kept++ = *at;
    *kept = '\0';
}

static mu_status verify(const char *text) {
    if (!mu_text_starts_with(text, OPENING) || strlen(text) < COVERED_AT)
        return MU_ERROR(MU_DATA_LOSS, "it does not start with its checksum");
    if (memcmp(text + DIGITS_AT, own_checksum(text).text, MU_CHECKSUM_DIGITS) != 0)
        return MU_ERROR(MU_DATA_LOSS, "its checksum does not match");
    return MU_OK;
}

static mu_status take_count(const json_t *object, const char *key, uint64_t most, uint64_t *out) {
    const json_t *number = json_object_get(object, key);
    json_int_t value = json_integer_value(number);
    if (!json_is_integer(number) || value < 0 || (uint64_t)value > most)
        return MU_ERROR(MU_DATA_LOSS, "'%s' is missing or out of range", key);
    *out = (uint64_t)value;
    return MU_OK;
}

static mu_status check_version(const json_t *manifest) {
    uint64_t version = 0;
    MU_TRY(take_count(manifest, "version", UINT32_MAX, &version));
    if (version > FORMAT_VERSION)
        return MU_ERROR(MU_FAILED_PRECONDITION,
                        "a later release of Muster wrote it, in format %u, and this one reads %d",
                        (unsigned)version, FORMAT_VERSION);
    return MU_OK;
}

static mu_status take_counts(const json_t *manifest, mu_training_state *out) {
    uint64_t trainers = 0;
    MU_TRY(take_count(manifest, "trainers", UINT32_MAX, &trainers));
    out->trainers = (uint32_t)trainers;
    MU_TRY(take_count(manifest, "step", INT64_MAX, &out->step));
    return take_count(manifest, "samples", INT64_MAX, &out->samples);
}

static bool is_text(const json_t *value, const char *text) {
    return text && json_is_string(value) && mu_text_equal(json_string_value(value), text);
}

static mu_status take_moments(const json_t *list, const mu_optimizer_info *optimizer,
                              mu_checkpoint_files *files) {
    size_t taken = 0;
    for (size_t i = 0; i < MU_MOMENTS; i++) {
        if (is_text(json_array_get(list, taken), optimizer->moments[i])) {
            files->moments[i] = optimizer->moments[i];
            taken++;
        }
    }
    if (!json_is_array(list) || taken != json_array_size(list))
        return MU_ERROR(MU_DATA_LOSS, "the moments are not those of %s", optimizer->name);
    return MU_OK;
}

static mu_status take_optimizer(const json_t *entry, mu_optimizer *out,
                                mu_checkpoint_files *files) {
    for (*out = MU_ADAMW; mu_optimizer_lookup(*out); ++*out)
        if (is_text(json_object_get(entry, "name"), mu_optimizer_lookup(*out)->name))
            return take_moments(json_object_get(entry, "moments"), mu_optimizer_lookup(*out),
                                files);
    return MU_ERROR(MU_DATA_LOSS, "it names no known optimiser");
}

static mu_status take_seal(const json_t *manifest, const char *name, mu_file_seal *out) {
    const json_t *entry = json_object_get(json_object_get(manifest, "files"), name);
    const char *digits = json_string_value(json_object_get(entry, "xxh128"));
    if (!digits || !MU_SET_TEXT(out->checksum.text, digits))
        return MU_ERROR(MU_DATA_LOSS, "it has no checksum for %s", name);
    return take_count(entry, "size", INT64_MAX, &out->size);
}

mu_status mu_checkpoint_manifest_parse(char *text, mu_saved_run *out, mu_checkpoint_files *files) {
    remove_carriage_returns(text);
    MU_TRY(verify(text));
    MU_SCOPED(json_t_drop) json_t *manifest = NULL;
    MU_TRY(mu_json_parse(text, strlen(text), &manifest));
    MU_TRY(check_version(manifest));
    MU_TRY(take_counts(manifest, &out->state));
    *files = (mu_checkpoint_files){0};
    MU_TRY(take_optimizer(json_object_get(manifest, "optimizer"), &out->optimizer, files));
    MU_TRY(take_seal(manifest, MU_MODEL_FILE, &files->model));
    if (mu_checkpoint_has_moments(files))
        MU_TRY(take_seal(manifest, MU_OPTIMIZER_FILE, &files->optimizer));
    return mu_layout_from_json(json_object_get(manifest, "tensors"), &out->layout);
}
