#include "client/cli/train/settings.h"

#include <math.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "rpc/json.h"

#define NO_COUNT UINT64_MAX

typedef struct flag {
    const char *name;
    const char *field; /* of RunSettings */
    mu_option_kind kind;
    bool positive; /* the coordinator would read 0 as its default, which is another number */
    const char *argument, *help;
} flag;

static const flag table[] = {
    {"min-workers", "min_workers", MU_OPTION_COUNT, true, "N",
     "The trainers that it waits for before it starts. Default: 1."},
    {"start-timeout", "start_timeout", MU_OPTION_SECONDS, true, "TIME",
     "How long it waits for them before it fails. Default: 1h."},
    {"manual-start", "manual_start", MU_OPTION_SWITCH, false, NULL,
     "Wait for 'muster train start', even once they have come."},
    {"total-steps", "total_steps", MU_OPTION_COUNT, false, "N",
     "Default: until 'muster train finish'."},

    {"optimizer", "optimizer", MU_OPTION_TEXT, false, "NAME",
     "adamw, sgd, fedavg or fedadam. Default: adamw, or fedavg with --flower."},
    {"learning-rate", "learning_rate", MU_OPTION_REAL, true, "X",
     "Default: 0.001 for adamw, 0.01 for sgd and fedadam, and 1 for fedavg."},
    {"warmup-steps", "warmup_steps", MU_OPTION_COUNT, false, "N",
     "The rate rises in a line over these steps."},
    {"lr-min", "lr_min", MU_OPTION_REAL, false, "X",
     "Then it falls along a cosine to this, at --total-steps. Default: 0; on deltas it stays."},
    {"beta1", "beta1", MU_OPTION_REAL, false, "X", "For adamw and fedadam. Default: 0.9."},
    {"beta2", "beta2", MU_OPTION_REAL, false, "X", "Default: 0.999, or 0.99 for fedadam."},
    {"epsilon", "epsilon", MU_OPTION_REAL, true, "X", "Default: 1e-8, or 0.001 for fedadam."},
    {"momentum", "momentum", MU_OPTION_REAL, false, "X",
     "Nesterov's. Default: 0.9 for sgd, and 0 for fedavg."},
    {"weight-decay", "weight_decay", MU_OPTION_REAL, false, "X", "Default: 0."},
    {"clip-norm", "clip_norm", MU_OPTION_REAL, false, "X",
     "The largest L2 norm of a step's gradient. Default: any."},
    {"buffer", "buffers", MU_OPTION_LIST, false, "PATTERN",
     "Average the tensors that match this shell pattern, and do not optimise them. May be "
     "repeated."},

    {"deltas", "deltas", MU_OPTION_SWITCH, false, NULL,
     "Trainers push the change in their weights, and not gradients. fedavg, fedadam and --flower "
     "imply it."},
    {"local-steps", "local_steps", MU_OPTION_COUNT, true, "N",
     "The steps that a trainer takes for each delta. Default: 1."},
    {"pushes-per-step", "pushes_per_step", MU_OPTION_COUNT, false, "N",
     "Default: one from each active trainer, or 1 with --asynchronous."},
    {"quorum", "quorum", MU_OPTION_COUNT, false, "N",
     "The fewest trainers that make a step when pushes are missing. Default: --min-workers."},
    {"round-timeout", "round_timeout", MU_OPTION_SECONDS, true, "TIME",
     "How long a step waits for the others. Default: 10m."},
    {"asynchronous", "asynchronous", MU_OPTION_SWITCH, false, NULL,
     "Trainers do not wait for each other."},
    {"max-staleness", "max_staleness", MU_OPTION_COUNT, true, "N",
     "Then a push may be this many steps old. Default: twice the number of active trainers."},
    {"push-memory", "push_memory", MU_OPTION_BYTES, true, "SIZE",
     "Pushes past this wait on the disk. Default: 256M, or twice the model if that is more."},
    {"compression", "compression", MU_OPTION_TEXT, false, "NAME",
     "Of pushes: none, fp16, bf16, int8 or topk. Default: none."},
    {"topk-ratio", "topk_ratio", MU_OPTION_REAL, true, "X",
     "The share of values that topk keeps. Default: 0.01."},

    {"batch-size", "batch_size", MU_OPTION_COUNT, true, "N",
     "For a trainer with 8 GiB of memory. Default: 32."},
    {"max-accumulation", "max_accumulation", MU_OPTION_COUNT, true, "N",
     "The most batches that a fast trainer puts in one push. Default: 8."},
    {"fixed-batch", "fixed_batch", MU_OPTION_SWITCH, false, NULL,
     "Every trainer gets --batch-size, and no accumulation."},
    {"heartbeat-timeout", "heartbeat_timeout", MU_OPTION_SECONDS, true, "TIME",
     "A trainer that is silent this long is dead. Default: 30s. Its variable is "
     "MUSTER_RUN_HEARTBEAT_TIMEOUT."},
    {"no-rejoin", "allow_rejoin", MU_OPTION_SWITCH, false, NULL,
     "A trainer that has gone may not come back."},

    {"checkpoint-dir", "checkpoint_dir", MU_OPTION_TEXT, false, "DIR",
     "On the coordinator's machine. Default: a folder in its state folder."},
    {"checkpoint-every", "checkpoint_every", MU_OPTION_COUNT, false, "N",
     "Steps between checkpoints; 0 for none but on demand, on stopping and at the end. Default: "
     "100."},
    {"keep-checkpoints", "keep_checkpoints", MU_OPTION_COUNT, true, "N", "Default: 3."},

    {"flower", "flower", MU_OPTION_TEXT, false, "HOST:PORT",
     "Serve Flower's clients there, with TLS. It cannot tell who they are, and so admits anyone. "
     "Port 0 picks a free one."},
    {"plaintext", "plaintext", MU_OPTION_SWITCH, false, NULL, "Serve that port with no TLS."},
    {"config", "config", MU_OPTION_LIST, false, "[ROUND:]KEY=VALUE",
     "Give this to trainers, from that round on. May be repeated."},
    {"evaluate-every", "evaluate_every", MU_OPTION_COUNT, false, "N",
     "Steps between evaluations by the trainers. Default: 0 for none, or 1 with --flower."},
};

_Static_assert(MU_COUNT(table) == MU_RUN_FLAGS, "MU_RUN_FLAGS is the length of the table");

static const ProtobufCFieldDescriptor *field_of(const flag *row) {
    return protobuf_c_message_descriptor_get_field_by_name(&mu_pb_run_settings_descriptor,
                                                           row->field);
}

static void *target_of(const flag *row, mu_flag_value *value) {
    void *const targets[] = {
        [MU_OPTION_SWITCH] = &value->on,    [MU_OPTION_TEXT] = (void *)&value->text,
        [MU_OPTION_LIST] = &value->list,    [MU_OPTION_COUNT] = &value->count,
        [MU_OPTION_BYTES] = &value->count,  [MU_OPTION_REAL] = &value->real,
        [MU_OPTION_SECONDS] = &value->real,
    };
    return targets[row->kind];
}

void mu_run_flags_offer(mu_run_flags *flags, mu_option out[static MU_RUN_FLAGS]) {
    for (size_t i = 0; i < MU_RUN_FLAGS; i++) {
        const flag *row = &table[i];
        flags->values[i] = (mu_flag_value){.count = NO_COUNT, .real = NAN};
        out[i] = (mu_option)MU_OPTION(row->name, row->kind, target_of(row, &flags->values[i]),
                                      row->argument, row->help);
        out[i].most = field_of(row)->type == PROTOBUF_C_TYPE_UINT32 ? UINT32_MAX : INT64_MAX;
    }
}

static bool is_given(const mu_flag_value *value) {
    return value->on || value->text || value->list.count > 0 || value->count != NO_COUNT ||
           !isnan(value->real);
}

/* The coordinator would read a '?' in place of each bad byte. */
static mu_status check_text(const char *text) {
    if (!*text || !mu_text_is_printable(text))
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "'%.200s' is empty, or not UTF-8 with no control characters", text);
    return MU_OK;
}

static mu_status check_value(const flag *row, const mu_flag_value *value) {
    if (row->positive && (value->count == 0 || value->real == 0))
        return MU_ERROR(MU_INVALID_ARGUMENT, "it must be above 0");
    for (size_t i = 0; i < value->list.count; i++)
        MU_TRY(check_text(value->list.items[i]));
    return value->text ? check_text(value->text) : MU_OK;
}

static mu_status store(const flag *row, const mu_flag_value *value, mu_pb_run_settings *settings) {
    MU_TRY(check_value(row, value));
    const ProtobufCFieldDescriptor *field = field_of(row);
    void *place = (char *)settings + field->offset;
    void *quantifier = (char *)settings + field->quantifier_offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)quantifier = field->id;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *(size_t *)quantifier = value->list.count;
        *(char ***)place = value->list.items;
        return MU_OK;
    }
    switch (field->type) {
    case PROTOBUF_C_TYPE_ENUM:
        return mu_enum_parse(field->descriptor, value->text, place);
    case PROTOBUF_C_TYPE_STRING:
        *(const char **)place = value->text;
        return MU_OK;
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)place = !mu_text_starts_with(row->name, "no-");
        return MU_OK;
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)place = value->real;
        return MU_OK;
    case PROTOBUF_C_TYPE_UINT32:
        *(uint32_t *)place = (uint32_t)value->count;
        return MU_OK;
    default:
        *(uint64_t *)place = value->count;
        return MU_OK;
    }
}

/* The coordinator has another working folder. */
static mu_status anchor_checkpoints(mu_path *storage, mu_pb_run_settings *settings) {
    if (!mu_text_is_set(settings->checkpoint_dir) || *settings->checkpoint_dir == '/')
        return MU_OK;
    MU_TRY(mu_path_resolve(".", storage));
    MU_TRY(mu_path_format(storage, "%s/%s", storage->text, settings->checkpoint_dir));
    settings->checkpoint_dir = storage->text;
    return check_text(storage->text);
}

mu_status mu_run_flags_read(mu_run_flags *flags, mu_pb_run_settings *settings) {
    for (size_t i = 0; i < MU_RUN_FLAGS; i++)
        if (is_given(&flags->values[i]))
            MU_TRY(mu_within(store(&table[i], &flags->values[i], settings), "--%s", table[i].name));
    if (settings->plaintext && !settings->flower)
        return MU_ERROR(MU_INVALID_ARGUMENT, "--plaintext needs --flower");
    if (settings->flower)
        MU_TRY(mu_within(mu_address_parse(settings->flower, 0, &(mu_address){0}), "--flower"));
    return mu_within(anchor_checkpoints(&flags->checkpoint_dir, settings), "--checkpoint-dir");
}

void mu_run_flags_clear(mu_run_flags *flags) {
    for (size_t i = 0; i < MU_RUN_FLAGS; i++)
        mu_strings_clear(&flags->values[i].list);
}
