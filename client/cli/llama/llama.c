/* `muster llama`: a program of llama.cpp's, with its model's experts on the cluster. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/llama/provide.h"
#include "client/routes.h"
#include "tensor/gguf_names.h"

#define PROGRAM "muster llama"
#define PLUGIN "libggml-muster.so"

/* llama.cpp's idle threads would spin on the cores of a worker on this machine. */
#define SPIN_COUNT "1000"

typedef struct launch {
    const char *path, *plugin;
    char **command;
    mu_provision provision;
    mu_connect_options cluster;
} launch;

/* `list` has a space on either side of each flag. llama.cpp reads an underscore as a hyphen. */
static bool is_one_of(const char *word, const char *list) {
    char flag[32] = "";
    mu_text_append(flag, sizeof flag, " %.*s ", (int)strcspn(word, "="), word);
    for (char *at = flag; (at = strchr(at, '_'));)
        *at = '-';
    return *word == '-' && strstr(list, flag);
}

/* The first word that names one of llama.cpp's programs: others may wrap it. */
static char **find_program(char **command) {
    for (char **word = command; *word; word++)
        if (mu_text_starts_with(mu_path_base(*word), "llama-") && !mu_is_gguf_name(*word) &&
            !strchr(*word, '='))
            return word;
    return NULL;
}

static mu_status check_command(char **command) {
    if (!*command)
        return MU_ERROR(MU_INVALID_ARGUMENT, "missing -- COMMAND, such as: -- llama-server");
    for (char **word = find_program(command); word && *word; word++) {
        if (is_one_of(*word, " -m --model -hf -hfr --hf-repo -mu --model-url -dr --docker-repo -lm "
                             "--load-mode -fitt --fit-target -fitc --fit-ctx "))
            return MU_ERROR(MU_INVALID_ARGUMENT,
                            "leave out %s: " PROGRAM
                            " gives llama.cpp its model, and says how to load it",
                            *word);
        if (is_one_of(*word, " -cmoe --cpu-moe -ncmoe --n-cpu-moe "))
            return MU_ERROR(MU_INVALID_ARGUMENT, "leave out %s: the experts are on the cluster",
                            *word);
    }
    return MU_OK;
}

static mu_status find_plugin(const char *given, mu_path *out) {
    if (given)
        return mu_within(mu_path_resolve(given, out), "--plugin");
    MU_TRY(mu_path_of_programs(out));
    MU_TRY(mu_path_format(out, "%s/../lib/" PLUGIN, out->text));
    if (!mu_path_exists(out->text))
        return MU_ERROR(
            MU_NOT_FOUND,
            "there is no %s: build it with scripts/build-llama, or name it with --plugin",
            out->text);
    return MU_OK;
}

/* NULL leaves it alone. */
static mu_status set_variable(const char *name, const char *value, bool replaces) {
    return value && setenv(name, value, replaces) != 0 ? MU_ERRNO(errno, "cannot set %s", name)
                                                       : MU_OK;
}

/* The plugin finds the cluster by these. */
static mu_status pass_on_cluster(const mu_connect_options *given) {
    MU_TRY(set_variable("MUSTER_ADDRESS", given->address, true));
    MU_TRY(set_variable("MUSTER_CREDENTIALS", given->credentials, true));
    return set_variable("MUSTER_TOKEN",
                        given->token         ? given->token
                        : given->credentials ? ""
                                             : NULL,
                        true);
}

/* A mapped file is read whole, stand-ins and all, and fitting tries contexts that have no experts.
 */
static mu_status set_llama_variables(const mu_view *view, const char *rule) {
    static const char *const rivals[] = {"LLAMA_ARG_HF_REPO", "LLAMA_ARG_MODEL_URL",
                                         "LLAMA_ARG_DOCKER_REPO", "LLAMA_ARG_CPU_MOE",
                                         "LLAMA_ARG_N_CPU_MOE"};
    for (size_t i = 0; i < MU_COUNT(rivals); i++)
        unsetenv(rivals[i]);
    MU_SCOPED(mu_free_drop) char *rules = NULL;
    const char *others = getenv("LLAMA_ARG_OVERRIDE_TENSOR");
    MU_TRY(mu_text_format(&rules, "%s%s%s", rule, mu_text_is_set(others) ? "," : "",
                          others ? others : ""));
    MU_TRY(set_variable("LLAMA_ARG_OVERRIDE_TENSOR", rules, true));
    MU_TRY(set_variable("LLAMA_ARG_MODEL", view->path.text, true));
    MU_TRY(set_variable("LLAMA_ARG_LOAD_MODE", "none", true));
    return set_variable("LLAMA_ARG_FIT", "off", true);
}

/* It reads no variables. Each of its lists of rules is a run of its own, and must begin with
 * `rule`. */
static mu_status word_benchmark(char **command, mu_view *view, char *rule, mu_strings *words) {
    bool has_rules = false;
    for (char **word = command; *word; word++) {
        if (!is_one_of(*word, " -ot --override-tensor ") || !word[1]) {
            MU_TRY(mu_strings_add(words, *word));
            continue;
        }
        for (char *lists = *++word; lists; has_rules = true) {
            MU_TRY(mu_strings_add(words, "-ot"));
            MU_TRY(mu_strings_format(words, "%s;%s", rule, strsep(&lists, ",")));
        }
    }
    char *more[] = {"-m", view->path.text, "-lm", "none", "-ot", rule};
    return mu_strings_add_all(words, more, MU_COUNT(more) - (has_rules ? 2 : 0));
}

static mu_status apply_settings(char **command, mu_view *view, mu_strings *words) {
    MU_SCOPED(mu_free_drop) char *rule = NULL;
    MU_TRY(mu_view_rule(view, &rule));
    MU_TRY(set_llama_variables(view, rule));
    char **program = find_program(command);
    if (program && mu_text_equal(mu_path_base(*program), "llama-bench"))
        MU_TRY(word_benchmark(command, view, rule, words));
    else
        for (char **word = command; *word; word++)
            MU_TRY(mu_strings_add(words, *word));
    return mu_strings_terminate(words);
}

static mu_status find_model(const launch *self, const mu_view *view,
                            char name[static MU_NAME_SIZE]) {
    MU_SCOPED(mu_connection_close) mu_connection connection = {0};
    MU_SCOPED(mu_pb_drop) mu_pb_model *model = NULL;
    MU_TRY(mu_within(mu_connection_open(&self->cluster, &connection),
                     "start a cluster, or say where it is with --address"));
    MU_TRY(mu_provide_model(&connection, view, &self->provision, &model));
    mu_text_copy(name, MU_NAME_SIZE, model->name);
    return MU_OK;
}

/* Returns only if it fails. */
static mu_status become_llama(const launch *self) {
    mu_path plugin;
    char model[MU_NAME_SIZE];
    MU_SCOPED(mu_view_close) mu_view view = {.parts = {-1, -1}};
    MU_SCOPED(mu_strings_clear) mu_strings words = {0};
    MU_TRY(find_plugin(self->plugin, &plugin));
    MU_TRY(mu_view_open(self->path, &view));
    MU_TRY(find_model(self, &view, model));
    MU_TRY(mu_view_complete(&view, model));
    MU_TRY(pass_on_cluster(&self->cluster));
    MU_TRY(apply_settings(self->command, &view, &words));
    MU_TRY(set_variable("GGML_BACKEND_PATH", plugin.text, true));
    MU_TRY(set_variable("LLAMA_ARG_ALIAS", model, false));
    MU_TRY(set_variable("GOMP_SPINCOUNT", getenv("OMP_WAIT_POLICY") ? NULL : SPIN_COUNT, false));
    signal(SIGPIPE, SIG_DFL);
    execvp(words.items[0], words.items);
    return MU_ERRNO(errno, "cannot run %s, which scripts/build-llama builds", words.items[0]);
}

int mu_llama_main(char **argv) {
    launch self = {.provision = {.workers = 1, .timeout = 120}};
    const mu_option flags[] = {
        MU_TEXT_OPTION("experts", &self.provision.experts, "PATH",
                       "The whole GGUF, as 'muster model load' takes it. Default: MODEL itself, or "
                       "the name of the file that it was stripped from."),
        MU_TEXT_OPTION("name", &self.provision.name, "NAME",
                       "The model's name on the cluster. Default: any that has these experts."),
        {"replicas", MU_OPTION_COUNT, &self.provision.replicas, "N",
         "Copies of each expert, if it must be loaded. Default: 1.", 1, MU_MAX_REPLICAS},
        {"min-workers", MU_OPTION_COUNT, &self.provision.workers, "N",
         "Workers to wait for before loading, even if fewer have room. Default: 1.", 1, UINT32_MAX},
        MU_OPTION("timeout", MU_OPTION_SECONDS, &self.provision.timeout, "TIME",
                  "How long to wait for workers. Default: 2m."),
        MU_TEXT_OPTION("plugin", &self.plugin, "PATH",
                       PLUGIN ", if it is not where scripts/build-llama puts it."),
    };
    mu_command_line line = {
        .name = PROGRAM,
        .summary = "Runs one of llama.cpp's programs, such as llama-server, with a model's experts "
                   "on the cluster. MODEL is a GGUF, whole or from 'muster model strip'. It waits "
                   "for workers, loads the model if need be, and then becomes COMMAND, which needs "
                   "no -m.",
        MU_OPERAND("MODEL -- COMMAND...", &self.path),
        .command = &self.command,
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_command_parse(line, argv, &self.cluster, &exit_status))
        return exit_status;
    mu_status understood = check_command(self.command);
    return mu_failed(understood) ? mu_options_mistake(PROGRAM, understood)
                                 : mu_process_conclude(PROGRAM, become_llama(&self));
}
