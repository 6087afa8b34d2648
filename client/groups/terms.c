#include "client/groups/terms.h"

#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "client/groups/program.h"
#include "rpc/control.h"

mu_status mu_terms_read_resources(const mu_resource *items, size_t count, mu_resources *out) {
    out->count = 0;
    if (!items)
        return mu_resources_set(out, MU_CPU, 1);
    for (size_t i = 0; i < count; i++)
        MU_TRY(mu_resources_set(out, items[i].name, items[i].amount));
    return MU_OK;
}

static mu_status lend(const char *const *items, size_t *count, ProtobufCBinaryData **out) {
    for (*count = 0; items && items[*count];)
        ++*count;
    return mu_words_lend((char *const *)items, *count, out);
}

mu_status mu_terms_read_group(const mu_group_options *options, const mu_resources *resources,
                              const char *reservation, mu_pb_group_settings **out) {
    if (!options->command == !options->library)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a group runs either a command or a library");
    mu_path here = {""};
    if (!options->ship && !getcwd(here.text, sizeof here.text))
        *here.text = '\0';
    mu_pb_program program = MU_PB(
        program, .kind = options->command ? MU_PB_PROGRAM_KIND_COMMAND : MU_PB_PROGRAM_KIND_LIBRARY,
        .folder = {strlen(here.text), (uint8_t *)here.text}, .shipped = options->ship != NULL);
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *arguments = NULL;
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *variables = NULL;
    MU_TRY(lend(options->command ? options->command : (const char *[]){options->library, NULL},
                &program.n_arguments, &arguments));
    MU_TRY(lend(options->variables, &program.n_variables, &variables));
    program.arguments = arguments;
    program.variables = variables;
    MU_TRY(mu_program_check(&program));
    mu_resource_messages messages;
    return MU_PB_CLONE(*out,
                       &MU_PB(group_settings, .program = &program, .n_resources = resources->count,
                              .resources = mu_resources_to_messages(resources, &messages),
                              .placement = mu_terms_placement(options->placement),
                              .reservation = (char *)reservation, .job = options->job,
                              .job_timeout_seconds = options->job_timeout_s));
}
