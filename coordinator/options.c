#include "coordinator/options.h"

#include <string.h>

#include "base/file.h"
#include "base/path.h"
#include "base/sized.h"
#include "base/text.h"

static const mu_coordinator_config defaults = {
    .listen = ":7100",
    .heartbeat_timeout = 10,
    .log_level = MU_LOG_INFO,
    .certificate_lifetime = UINT64_C(2) * 365 * 86400,
};

void mu_coordinator_default_config(mu_coordinator_config *config) {
    size_t size = config->size;
    memcpy(config, &defaults, MU_MIN(size, sizeof defaults));
    config->size = size;
}

static mu_status copy_list(const char *field, const char *const *items, size_t count,
                           mu_strings *out) {
    for (size_t i = 0; i < count; i++) {
        if (!items || !items[i])
            return MU_ERROR(MU_INVALID_ARGUMENT, "%s[%zu] is NULL", field, i);
        MU_TRY(mu_strings_add(out, items[i]));
    }
    return MU_OK;
}

static mu_status read_timeout(double seconds, mu_time *out) {
    if (!(seconds >= 1 && seconds <= MU_LONGEST_HEARTBEAT_TIMEOUT))
        return MU_ERROR(MU_INVALID_ARGUMENT, "heartbeat_timeout is %g, not from 1 to %d seconds",
                        seconds, MU_LONGEST_HEARTBEAT_TIMEOUT);
    *out = (mu_time)(seconds * MU_SECOND);
    return MU_OK;
}

static mu_status read_lifetime(uint64_t seconds, int64_t *out) {
    if (seconds < MU_SHORTEST_CERTIFICATE_LIFETIME || seconds > MU_LONGEST_CERTIFICATE_LIFETIME)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "certificate_lifetime is not from %d seconds to 3650 days",
                        MU_SHORTEST_CERTIFICATE_LIFETIME);
    *out = (int64_t)seconds;
    return MU_OK;
}

/* The program may change its working folder later. */
static mu_status make_state_dir(const char *given, char **out) {
    mu_path named;
    mu_path resolved;
    MU_TRY(given ? mu_path_format(&named, "%s", given)
                 : mu_path_in_user_state("coordinator", &named));
    MU_TRY(mu_folder_create(named.text));
    MU_TRY(mu_path_resolve(named.text, &resolved));
    return mu_text_format(out, "%s", resolved.text);
}

/* Likewise. Leaves `*out` alone if none is given. */
static mu_status copy_path(const char *given, char **out) {
    mu_path here = {""};
    if (!mu_text_is_set(given))
        return MU_OK;
    if (*given != '/')
        MU_TRY(mu_path_resolve(".", &here));
    return mu_text_format(out, "%s%s%s", here.text, *here.text ? "/" : "", given);
}

mu_status mu_coordinator_options_read(const mu_coordinator_config *given, mu_log_sink *sink,
                                      mu_coordinator_options *out) {
    mu_coordinator_config config = defaults;
    MU_TRY(mu_read_sized(given, &config, sizeof config));
    const char *listen = config.listen ? config.listen : defaults.listen;
    MU_TRY(mu_within(mu_address_parse(listen, MU_COORDINATOR_PORT, &out->listen), "--listen"));
    MU_TRY(copy_list("sans", config.sans, config.san_count, &out->sans));
    MU_TRY(copy_list("model_dirs", config.model_dirs, config.model_dir_count, &out->model_dirs));
    MU_TRY(copy_path(config.tls_dir, &out->tls_dir));
    MU_TRY(copy_path(config.join_file, &out->join_file));
    if (out->tls_dir && out->join_file)
        return MU_ERROR(MU_INVALID_ARGUMENT,
                        "with --tls-dir workers join by their certificates, so "
                        "--join-file has no use");
    if (mu_text_is_set(config.http))
        MU_TRY(mu_text_format(&out->http, "%s", config.http));
    MU_TRY(read_lifetime(config.certificate_lifetime, &out->certificate_lifetime));
    MU_TRY(read_timeout(config.heartbeat_timeout, &out->heartbeat_timeout));
    out->collective_memory = config.collective_memory;
    out->log = (mu_log){sink, "coordinator"};
    MU_TRY(mu_log_sink_set_level(sink, config.log_level));
    if (config.log_format > MU_LOG_JSON)
        return MU_ERROR(MU_INVALID_ARGUMENT, "%d is not a log format", (int)config.log_format);
    sink->format = config.log_format;
    MU_TRY(make_state_dir(config.state_dir, &out->state_dir));
    return config.log_file ? mu_log_sink_open(sink, config.log_file) : MU_OK;
}

void mu_coordinator_options_clear(mu_coordinator_options *options) {
    free(MU_TAKE(options->state_dir));
    free(MU_TAKE(options->tls_dir));
    free(MU_TAKE(options->http));
    free(MU_TAKE(options->join_file));
    mu_strings_clear(&options->sans);
    mu_strings_clear(&options->model_dirs);
}
