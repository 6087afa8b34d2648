#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/json.h"
#include "client/cli/progress.h"
#include "client/cli/table.h"
#include "client/routes.h"
#include "services.h"

static void print_waits(const mu_pb_model *model) {
    for (size_t i = 0; model->state == MU_PB_MODEL_STATE_DEGRADED && i < model->n_shares; i++) {
        const mu_pb_share *share = model->shares[i];
        if (!share->live)
            printf("%s: waiting for %u experts on worker %s%s%s\n", model->name,
                   share->expert_count, share->worker_id, *share->problem ? ": " : "",
                   share->problem);
    }
}

/* A manifest that an earlier release stored has only a dtype. */
static mu_list_text formats_of(const mu_pb_manifest *manifest) {
    mu_word dtype = mu_enum_word(&mu_pb_data_type_descriptor, (int)manifest->dtype);
    return manifest->n_formats ? mu_format_list(manifest->formats, manifest->n_formats)
                               : mu_format_list((char *[]){dtype.text}, 1);
}

mu_status mu_print_models(mu_pb_model *const *models, size_t count) {
    if (count == 0) {
        puts("No model is loaded.");
        return MU_OK;
    }
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_format(&table, "MODEL\tSTATE\tTYPE\tEXPERTS\tSIZE\tWORKERS\tREPLICAS"));
    for (size_t i = 0; i < count; i++) {
        const mu_pb_model *model = models[i];
        const mu_pb_manifest *manifest =
            model->manifest ? model->manifest : &MU_PB(manifest, .model_type = "");
        MU_TRY(mu_strings_format(
            &table, "%s\t%s\t%s %s\t%zu x %u\t%s\t%zu\t%u", model->name,
            mu_enum_word(&mu_pb_model_state_descriptor, (int)model->state).text,
            manifest->model_type, formats_of(manifest).text, manifest->n_sparse_layers,
            manifest->experts_per_layer, mu_format_bytes(model->bytes).text, model->n_shares,
            model->replicas));
    }
    mu_table_print(&table);
    for (size_t i = 0; i < count; i++)
        print_waits(models[i]);
    return MU_OK;
}

typedef struct load_settings {
    const char *path, *name;
    uint64_t replicas, quantize;
    bool json;
} load_settings;

static mu_status load(mu_connection *connection, const void *context) {
    const load_settings *settings = context;
    /* The coordinator would read a '?' in place of each bad byte. */
    if (mu_text_is_set(settings->name))
        MU_TRY(mu_name_check(settings->name));
    mu_progress_line line = mu_progress_begin("Loading");
    mu_model_options options = {.name = settings->name,
                                .replicas = (uint32_t)settings->replicas,
                                .quantize = (uint32_t)settings->quantize,
                                .progress = mu_progress_show,
                                .context = &line};
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    mu_status status = mu_connection_load_model(connection, settings->path, &options, &model);
    mu_progress_end(&line);
    MU_TRY(status);
    return settings->json ? mu_json_print(mu_json_of(&model->base)) : mu_print_models(&model, 1);
}

static int load_main(char **argv) {
    load_settings settings = {0};
    const mu_option flags[] = {
        MU_TEXT_OPTION("name", &settings.name, "NAME",
                       "Default: the Hugging Face name, or the folder's or the file's."),
        {"replicas", MU_OPTION_COUNT, &settings.replicas, "N",
         "Copies of each expert, on different workers. Default: 1.", 1, MU_MAX_REPLICAS},
        {"quantize", MU_OPTION_COUNT, &settings.quantize, "BITS",
         "Turn experts of floats into 8 or 4 bits a weight while they are loaded.", 4, 8},
        MU_JSON_OPTION(&settings.json),
    };
    mu_command_line line = {
        .name = "muster model load",
        .summary =
            "Spreads a checkpoint's experts over the active workers. PATH is a safetensors folder "
            "or a GGUF file under the coordinator's --model-dir, absolute or relative to it, or "
            "ORG/NAME or ORG/NAME/FILE.gguf in a Hugging Face cache there. Each worker finds its "
            "own copy under its own --model-dir, whatever it is called.",
        MU_OPERAND("PATH", &settings.path),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, load, &settings);
}

static mu_status list(mu_connection *connection, const void *json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_models_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_models_wait(connection->channel, &MU_PB(list_models_request),
                                               mu_connection_deadline(connection), &reply));
    return *(const bool *)json ? mu_json_print(mu_json_of(&reply->base))
                               : mu_print_models(reply->models, reply->n_models);
}

static int list_main(char **argv) {
    bool json = false;
    const mu_option flags[] = {MU_JSON_OPTION(&json)};
    mu_command_line line = {
        .name = "muster model list", .summary = "Lists the loaded models.", MU_FLAGS(flags)};
    return mu_command_run(line, argv, list, &json);
}

static mu_status unload(mu_connection *connection, const void *name) {
    MU_SCOPED(mu_pb_drop) mu_pb_unload_model_reply *reply = NULL;
    return mu_rpc_coordinator_unload_model_wait(
        connection->channel, &MU_PB(unload_model_request, .name = *(char *const *)name),
        mu_connection_deadline(connection), &reply);
}

static int unload_main(char **argv) {
    const char *name = NULL;
    mu_command_line line = {
        .name = "muster model unload",
        .summary = "Takes a model off the workers, or calls off its loading.",
        MU_OPERAND("NAME", &name),
    };
    return mu_command_run(line, argv, unload, &name);
}

int mu_model_main(char **argv) {
    static const mu_command commands[] = {
        {"load", load_main, "Spread a checkpoint's experts over the workers"},
        {"list", list_main, "List the loaded models"},
        {"unload", unload_main, "Take a model off the workers"},
        {"inspect", mu_model_inspect_main,
         "Say what a checkpoint is, and the memory that it needs"},
    };
    return mu_command_dispatch("muster model", "Manages the models whose experts the workers hold.",
                               commands, MU_COUNT(commands), argv);
}
