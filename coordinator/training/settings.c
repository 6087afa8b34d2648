#include "coordinator/training/settings.h"

#include <string.h>

#include "base/sized.h"
#include "base/text.h"
#include "coordinator/training/config.h"
#include "coordinator/training/optimizer.h"

#define LONGEST_WAIT (30 * 86400.0)

static mu_run_settings defaults(mu_optimizer optimizer) {
    const mu_optimizer_info *row = mu_optimizer_lookup(optimizer);
    if (!row)
        row = mu_optimizer_lookup(MU_ADAMW); /* mu_settings_resolve will refuse the number */
    return (mu_run_settings){
        .size = sizeof(mu_run_settings),
        .min_workers = 1,
        .start_timeout = 3600,
        .deltas = row->deltas,
        .local_steps = 1,
        .round_timeout = 600,
        .optimizer = optimizer,
        .learning_rate = row->learning_rate,
        .lr_min = -1,
        .beta1 = 0.9,
        .beta2 = row->beta2,
        .epsilon = row->epsilon,
        .momentum = row->momentum,
        .topk_ratio = 0.01,
        .batch_size = 32,
        .max_accumulation = 8,
        .heartbeat_timeout = 30,
        .allow_rejoin = true,
        .checkpoint_every = 100,
        .keep_checkpoints = 3,
    };
}

void mu_run_default_settings(mu_run_settings *settings, mu_optimizer optimizer) {
    mu_run_settings all = defaults(optimizer);
    all.size = settings->size;
    memcpy(settings, &all, MU_MIN(all.size, sizeof all));
}

/* Every field but the lists, which has one name in the struct and in the message. */
typedef struct field {
    const char *name;
    size_t offset, size;
    double least, most; /* of a number, if `most` is not 0 */
} field;

#define RANGED(name, least, most) \
    { #name, offsetof(mu_run_settings, name), sizeof(((mu_run_settings *)0)->name), least, most }
#define FREE(name) RANGED(name, 0, 0)

/* Within these ranges no push that passes its checks can make a weight infinite. */
static const field fields[] = {
    FREE(name),
    RANGED(min_workers, 1, MU_MAX_TRAINERS),
    RANGED(start_timeout, 0.001, LONGEST_WAIT),
    FREE(manual_start),
    FREE(total_steps),
    FREE(deltas),
    RANGED(local_steps, 1, 1e9),
    FREE(asynchronous),
    RANGED(pushes_per_step, 0, MU_MAX_TRAINERS),
    RANGED(quorum, 0, MU_MAX_TRAINERS),
    RANGED(round_timeout, 0.001, LONGEST_WAIT),
    FREE(max_staleness),
    FREE(push_memory),
    RANGED(optimizer, MU_ADAMW, MU_FEDADAM),
    RANGED(learning_rate, 1e-30, 1000),
    RANGED(lr_min, 0, 1000),
    FREE(warmup_steps),
    RANGED(beta1, 0, 0.999999),
    RANGED(beta2, 0, 0.999999),
    RANGED(epsilon, 1e-16, 1e6),
    RANGED(momentum, 0, 0.999999),
    RANGED(weight_decay, 0, 1e6),
    RANGED(clip_norm, 0, 1e30),
    RANGED(compression, MU_COMPRESS_NONE, MU_COMPRESS_TOPK),
    RANGED(topk_ratio, 1e-9, 1),
    RANGED(batch_size, 1, 1e9),
    RANGED(max_accumulation, 1, 1e6),
    FREE(fixed_batch),
    RANGED(heartbeat_timeout, 0.1, 86400),
    FREE(allow_rejoin),
    FREE(checkpoint_dir),
    FREE(checkpoint_every),
    RANGED(keep_checkpoints, 1, 1e6),
    FREE(flower),
    FREE(plaintext),
    FREE(evaluate_every),
};

static const ProtobufCFieldDescriptor *twin_of(const field *row) {
    return protobuf_c_message_descriptor_get_field_by_name(&mu_pb_run_settings_descriptor,
                                                           row->name);
}

static mu_status check_range(const mu_run_settings *settings, const field *row) {
    const void *value = (const char *)settings + row->offset;
    double number = twin_of(row)->type == PROTOBUF_C_TYPE_DOUBLE ? *(const double *)value
                                                                 : *(const uint32_t *)value;
    if (number >= row->least && number <= row->most)
        return MU_OK;
    return MU_ERROR(MU_INVALID_ARGUMENT, "%s must be from %.7g to %.7g, and is %.7g", row->name,
                    row->least, row->most, number);
}

static mu_status check_agreement(const mu_run_settings *settings) {
    const struct {
        bool broken;
        const char *rule;
    } rules[] = {
        {settings->lr_min > settings->learning_rate, "lr_min may not be above learning_rate"},
        {settings->learning_rate * settings->weight_decay > 1,
         "learning_rate times weight_decay may not be above 1"},
        {settings->total_steps && settings->warmup_steps > settings->total_steps,
         "warmup_steps may not be above total_steps"},
        {settings->pushes_per_step && settings->quorum > settings->pushes_per_step,
         "quorum may not be above pushes_per_step, which is 1 by default in an asynchronous run"},
        {settings->max_staleness && !settings->asynchronous,
         "max_staleness is for an asynchronous run"},
        {settings->local_steps > 1 && !settings->deltas, "local_steps is for a run on deltas"},
        {settings->plaintext && !settings->flower, "only a port for Flower can be plaintext"},
    };
    for (size_t i = 0; i < MU_COUNT(rules); i++)
        if (rules[i].broken)
            return MU_ERROR(MU_INVALID_ARGUMENT, "%s", rules[i].rule);
    return MU_OK;
}

mu_status mu_settings_resolve(const mu_run_settings *given, mu_run_settings *out) {
    if (!given)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a run needs settings, with a name");
    *out = defaults(MU_ADAMW);
    MU_TRY(mu_read_sized(given, out, sizeof *out));
    out->size = sizeof *out;
    if (!mu_text_is_set(out->flower))
        out->flower = NULL;
    if (!mu_text_is_set(out->checkpoint_dir))
        out->checkpoint_dir = NULL;
    out->deltas |= out->flower || defaults(out->optimizer).deltas;
    if (out->lr_min < 0)
        out->lr_min = out->deltas ? out->learning_rate : 0;
    if (out->asynchronous && !out->pushes_per_step)
        out->pushes_per_step = 1;

    MU_TRY(mu_name_check(out->name ? out->name : ""));
    for (size_t i = 0; i < MU_COUNT(fields); i++)
        if (fields[i].most > 0)
            MU_TRY(check_range(out, &fields[i]));
    MU_TRY(check_agreement(out));
    return mu_config_check(out);
}

static bool is_given(const ProtobufCFieldDescriptor *twin, mu_field_values values) {
    if (twin->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return values.count > 0;
    if (twin->type == PROTOBUF_C_TYPE_STRING)
        return mu_text_is_set(*(char **)values.first);
    return memcmp(values.first, &(uint64_t){0}, values.stride) != 0;
}

mu_run_settings mu_settings_from_message(const mu_pb_run_settings *message) {
    bool flower = mu_text_is_set(message->flower);
    mu_optimizer usual = flower ? MU_FEDAVG : MU_ADAMW;
    mu_run_settings out = defaults(message->optimizer ? (mu_optimizer)message->optimizer : usual);
    out.evaluate_every = flower;
    for (size_t i = 0; i < MU_COUNT(fields); i++) {
        const ProtobufCFieldDescriptor *twin = twin_of(&fields[i]);
        mu_field_values values = mu_control_field(&message->base, twin);
        void *place = (char *)&out + fields[i].offset;
        if (!is_given(twin, values))
            continue;
        if (twin->type == PROTOBUF_C_TYPE_BOOL)
            *(bool *)place = *(protobuf_c_boolean *)values.first;
        else
            memcpy(place, values.first, fields[i].size);
    }
    out.buffers = (const char *const *)message->buffers;
    out.buffer_count = message->n_buffers;
    out.config = (const char *const *)message->config;
    out.config_count = message->n_config;
    return out;
}

mu_pb_run_settings mu_settings_to_message(const mu_run_settings *settings) {
    mu_pb_run_settings out = MU_PB(
        run_settings, .n_buffers = settings->buffer_count, .buffers = (char **)settings->buffers,
        .n_config = settings->config_count, .config = (char **)settings->config);
    for (size_t i = 0; i < MU_COUNT(fields); i++) {
        const ProtobufCFieldDescriptor *twin = twin_of(&fields[i]);
        const void *value = (const char *)settings + fields[i].offset;
        void *place = (char *)&out + twin->offset;
        if (twin->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            memcpy((char *)&out + twin->quantifier_offset, &twin->id, sizeof twin->id);
        if (twin->type == PROTOBUF_C_TYPE_BOOL)
            *(protobuf_c_boolean *)place = *(const bool *)value;
        else
            memcpy(place, value, fields[i].size);
    }
    return out;
}
