/* `muster status`. */
#include <inttypes.h>

#include "base/text.h"
#include "client/cli/command.h"
#include "client/cli/table.h"
#include "rpc/json.h"

static mu_status add_worker(mu_strings *table, const mu_pb_worker_info *worker) {
    const mu_pb_hardware *hardware = worker->hardware ? worker->hardware : &MU_PB(hardware);
    size_t sets = hardware->n_instruction_sets;
    return mu_strings_format(
        table, "%s\t%s\t%s\t%s\t%u\t%s\t%s/s\t%s of %s\t%" PRIu64, worker->id,
        mu_enum_word(&mu_pb_worker_state_descriptor, (int)worker->state).text, worker->address,
        worker->host_name, hardware->cores, sets ? hardware->instruction_sets[sets - 1] : "-",
        mu_format_bytes(worker->usage && worker->usage->speed ? worker->usage->speed
                                                              : hardware->speed)
            .text,
        mu_format_bytes(worker->usage ? worker->usage->expert_bytes : 0).text,
        mu_format_bytes(hardware->memory_bytes).text,
        worker->counters ? worker->counters->calls : 0);
}

static mu_status print_workers(mu_pb_worker_info *const *workers, size_t count) {
    if (count == 0) {
        puts("No worker has joined. See 'muster token create --help'.");
        return MU_OK;
    }
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_format(
        &table, "WORKER\tSTATE\tADDRESS\tHOST\tCORES\tKERNELS\tSPEED\tEXPERTS\tCALLS"));
    for (size_t i = 0; i < count; i++)
        MU_TRY(add_worker(&table, workers[i]));
    mu_table_print(&table);
    for (size_t i = 0; i < count; i++)
        if (*workers[i]->problem)
            printf("%s: %s\n", workers[i]->id, workers[i]->problem);
    return MU_OK;
}

static mu_status show_status(mu_connection *connection, bool json) {
    MU_SCOPED(mu_pb_drop) mu_pb_status_reply *status = NULL;
    MU_TRY(mu_connection_status(connection, &status));
    if (json)
        return mu_print_message(&status->base);
    printf("Coordinator %s at %s\n\n", status->coordinator ? status->coordinator->release : "",
           mu_channel_address(connection->channel));
    MU_TRY(print_workers(status->workers, status->n_workers));
    putchar('\n');
    MU_TRY(mu_print_models(status->models, status->n_models));
    putchar('\n');
    MU_TRY(mu_print_jobs(status->jobs, status->n_jobs));
    putchar('\n');
    MU_TRY(mu_print_runs(status->runs, status->n_runs));
    return mu_print_groups(status);
}

int mu_status_main(char **argv) {
    return mu_command_show(
        "muster status",
        "Shows the cluster's workers; its models, with where a layer's time goes and "
        "any straggler; its jobs; its training runs; and its groups, with what they wait for.",
        argv, show_status);
}
