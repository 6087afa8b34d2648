#include "daemon/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "rpc/control.h"
#include "rpc/json.h"

/* A field's value, which is NULL if a message on the way to it is not set. */
typedef struct finding {
    const ProtobufCFieldDescriptor *field;
    const void *value;
} finding;

static mu_status find(const ProtobufCMessage *message, const char *path, finding *out) {
    for (;;) {
        char name[64] = "";
        size_t length = strcspn(path, ".");
        mu_text_append(name, sizeof name, "%.*s", (int)length, path);
        out->field = protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
        if (!out->field)
            return MU_ERROR(MU_INTERNAL, "%s has no field %s", message->descriptor->name, name);
        mu_field_values values = mu_control_field(message, out->field);
        out->value = values.count ? values.first : NULL;
        if (!path[length] || !out->value)
            return MU_OK;
        message = *(const ProtobufCMessage *const *)out->value;
        path += length + 1;
    }
}

/* NaN if there is none. */
static double number_of(finding found) {
    switch (found.value ? found.field->type : PROTOBUF_C_TYPE_MESSAGE) {
    case PROTOBUF_C_TYPE_UINT32:
        return *(const uint32_t *)found.value;
    case PROTOBUF_C_TYPE_UINT64:
        return (double)*(const uint64_t *)found.value;
    case PROTOBUF_C_TYPE_INT64:
        return (double)*(const int64_t *)found.value;
    case PROTOBUF_C_TYPE_DOUBLE:
        return *(const double *)found.value;
    default:
        return NAN;
    }
}

static void write_heading(FILE *out, const char *name, const char *help) {
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
            mu_text_ends_with(name, "_total") ? "counter" : "gauge");
}

typedef struct label_text {
    char text[2 * MU_NAME_SIZE + 32];
} label_text;

static mu_status label_of(const mu_metric_subjects *subjects, const ProtobufCMessage *subject,
                          label_text *out) {
    finding found = {0};
    *out = (label_text){""};
    if (subjects->label)
        MU_TRY(find(subject, subjects->label_field, &found));
    if (found.value) {
        char value[2 * MU_NAME_SIZE];
        mu_text_escape(value, sizeof value, *(const char *const *)found.value);
        mu_text_append(out->text, sizeof out->text, "%s=\"%s\"", subjects->label, value);
    }
    return MU_OK;
}

static void write_states(FILE *out, const char *name, const char *label, finding found) {
    const ProtobufCEnumDescriptor *type = found.field->descriptor;
    for (const ProtobufCEnumValue *each = type->values; each < type->values + type->n_values;
         each++)
        if (each->value != 0)
            fprintf(out, "%s{%s%sstate=\"%s\"} %d\n", name, label, *label ? "," : "",
                    mu_enum_word(type, each->value).text, each->value == *(const int *)found.value);
}

static mu_status write_samples(FILE *out, const char *name, const char *label,
                               const ProtobufCMessage *subject, const mu_metric *metric) {
    finding found;
    MU_TRY(find(subject, metric->field, &found));
    if (found.value && found.field->type == PROTOBUF_C_TYPE_ENUM) {
        write_states(out, name, label, found);
        return MU_OK;
    }
    double value = number_of(found) * (metric->unit > 0 ? metric->unit : 1);
    if (metric->per) {
        MU_TRY(find(subject, metric->per, &found));
        value /= number_of(found);
    }
    if (!isfinite(value))
        return MU_OK;
    fprintf(out, "%s%s%s%s ", name, *label ? "{" : "", label, *label ? "}" : "");
    /* printf would follow the locale of a program that embeds the coordinator. */
    return mu_json_write(out, json_real(value), JSON_ENCODE_ANY);
}

mu_status mu_metrics_write(FILE *out, const mu_metric_subjects *subjects, const mu_metric *metrics,
                           size_t count) {
    const ProtobufCMessage *const *items = subjects->items;
    for (const mu_metric *metric = metrics; metric < metrics + count; metric++) {
        char name[128] = "";
        mu_text_append(name, sizeof name, "%s_%s", subjects->prefix, metric->name);
        write_heading(out, name, metric->help);
        for (size_t i = 0; i < subjects->count; i++) {
            label_text label;
            MU_TRY(label_of(subjects, items[i], &label));
            MU_TRY(write_samples(out, name, label.text, items[i], metric));
        }
    }
    return MU_OK;
}

mu_status mu_metrics_write_workers(FILE *out, const mu_metric_subjects *workers) {
    static const mu_metric metrics[] = {
        {"state", "state", .help = "1 for the state that the worker is in."},
        {"cores", "hardware.cores", .help = "Threads that compute."},
        {"expert_limit_bytes", "hardware.memory_bytes", .help = "Memory that experts may take."},
        {"expert_bytes", "usage.expert_bytes", .help = "Memory that experts take."},
        {"resident_bytes", "usage.resident_bytes", .help = "The process's resident memory."},
        {"speed_bytes_per_second", "usage.speed", .help = "Weights read while decoding."},
        {"round_trip_seconds", "usage.round_trip_us", "To the coordinator and back.", .unit = 1e-6},
        {"queued_calls", "usage.queued_calls", .help = "Exec calls waiting or running."},
        {"exec_calls_total", "counters.calls", .help = "Exec calls answered."},
        {"exec_failures_total", "counters.failed_calls", .help = "Exec calls failed or cancelled."},
        {"exec_pairs_total", "counters.pairs", .help = "Rows put through an expert."},
        {"exec_seconds_total", "counters.compute_ns", "Time spent computing.", .unit = 1e-9},
        {"exec_received_bytes_total", "counters.bytes_received", .help = "Of Exec's rows."},
        {"exec_sent_bytes_total", "counters.bytes_sent", .help = "Of Exec's outputs."},
        {"reduced_bytes_total", "counters.collective_bytes", .help = "From spread jobs' ranks."},
        {"fetched_bytes_total", "counters.fetched_bytes", .help = "Of experts, from others."},
        {"certificate_expiry_timestamp_seconds", "certificate_expires",
         .help = "When its certificate expires, or 0 if that is not known."},
    };
    return mu_metrics_write(out, workers, metrics, MU_COUNT(metrics));
}

void mu_metrics_write_count(FILE *out, const char *name, const char *help, size_t count) {
    write_heading(out, name, help);
    fprintf(out, "%s %zu\n", name, count);
}

static void write_calls(void *out, const mu_method *method, mu_code code, uint64_t calls) {
    static const char *const names[] = {
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    };
    fprintf(out, "muster_rpc_calls_total{method=\"%s\",code=\"%s\"} %" PRIu64 "\n",
            method->path + 1, names[code], calls);
}

void mu_metrics_write_daemon(FILE *out, const char *role, const mu_server *server) {
    write_heading(out, "muster_build_info", "Always 1.");
    fprintf(out, "muster_build_info{role=\"%s\",version=\"" MU_VERSION "\"} 1\n", role);
    write_heading(out, "muster_rpc_calls_total", "Calls that have ended. A stream counts once.");
    if (server)
        mu_server_count_calls(server, write_calls, out);
}
