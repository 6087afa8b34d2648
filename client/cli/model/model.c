/* `muster model`. */
#include "client/cli/model/model.h"
#include "base/text.h"
#include "client/cli/progress.h"
#include "client/routes.h"
#include "services.h"

typedef struct load_settings {
    const char *path, *name;
    uint64_t replicas, quantize;
    bool dry_run, json;
} load_settings;

static mu_status check_name(void *context) {
    const load_settings *settings = context;
    return mu_text_is_set(settings->name) ? mu_name_check(settings->name) : MU_OK;
}

static mu_status load(mu_connection *connection, void *context) {
    const load_settings *settings = context;
    mu_progress_line line = mu_progress_begin("Loading");
    mu_model_options options = {.name = settings->name,
                                .replicas = (uint32_t)settings->replicas,
                                .quantize = (uint32_t)settings->quantize,
                                .progress = settings->dry_run ? NULL : mu_progress_show,
                                .context = &line};
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    mu_status status =
        mu_connection_load_model(connection, settings->path, &options, settings->dry_run, &model);
    mu_progress_end(&line);
    MU_TRY(status);
    if (settings->json)
        return mu_print_message(&model->base);
    MU_TRY(mu_print_models(&model, 1));
    if (!settings->dry_run)
        return MU_OK;
    putchar('\n');
    return mu_print_shares(model);
}

static int load_main(char **argv) {
    load_settings settings = {0};
    const mu_option flags[] = {
        MU_TEXT_OPTION("name", &settings.name, "NAME",
                       "Default: the Hugging Face name, or the folder's or the file's."),
        {"replicas", MU_OPTION_COUNT, &settings.replicas, "N",
         "Copies of each expert, on different workers and hosts. Default: 1.", 1, MU_MAX_REPLICAS},
        {"quantize", MU_OPTION_COUNT, &settings.quantize, "BITS",
         "Turn experts of floats into 8 or 4 bits a weight while they are loaded.", 4, 8},
        MU_SWITCH_OPTION("dry-run", &settings.dry_run,
                         "Show where the experts would go, and load nothing."),
        MU_JSON_OPTION(&settings.json),
    };
    mu_command_line line = {
        .name = "muster model load",
        .summary =
            "Spreads a checkpoint's experts over the active workers. PATH is a safetensors folder "
            "or a GGUF file under the --model-dir of the coordinator or of any worker, absolute or "
            "relative to it, or ORG/NAME or ORG/NAME/FILE.gguf in a Hugging Face cache there. A "
            "worker uses its own copy, whatever it is called, or else fetches its experts.",
        MU_OPERAND("PATH", &settings.path),
        MU_FLAGS(flags),
    };
    return mu_command_run(line, argv, check_name, load, &settings);
}

static mu_status list(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_list_models_reply *reply = NULL;
    MU_TRY(mu_rpc_coordinator_list_models_wait(connection->channel, &MU_PB(list_models_request),
                                               mu_connection_deadline(connection), &reply));
    return json ? mu_print_message(&reply->base) : mu_print_models(reply->models, reply->n_models);
}

static int list_main(char **argv) {
    return mu_command_show("muster model list", "Lists the loaded models.", argv, list);
}

static int unload_main(char **argv) {
    return mu_command_on_name("muster model unload",
                              "Takes a model off the workers, or calls off its loading.", argv,
                              mu_connection_unload_model);
}

int mu_model_main(char **argv) {
    static const mu_command commands[] = {
        {"load", load_main, "Spread a checkpoint's experts over the workers"},
        {"list", list_main, "List the loaded models"},
        {"unload", unload_main, "Take a model off the workers"},
        {"inspect", mu_model_inspect_main,
         "Say what a checkpoint is, and the memory that it needs"},
        {"strip", mu_model_strip_main, "Copy a GGUF without its experts, for a host of llama.cpp"},
    };
    return mu_command_dispatch("muster model", "Manages the models whose experts the workers hold.",
                               commands, MU_COUNT(commands), argv);
}
