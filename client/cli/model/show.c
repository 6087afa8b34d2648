/* Models, as the commands print them. */
#include "base/text.h"
#include "client/cli/model/model.h"
#include "client/cli/table.h"
#include "rpc/json.h"

static void print_waits(const mu_pb_model *model) {
    if (model->missing > 0 && model->state != MU_PB_MODEL_STATE_LOADING)
        printf("%s: %u experts have no live copy\n", model->name, model->missing);
    if (*model->problem)
        printf("%s: %s\n", model->name, model->problem);
    for (size_t i = 0; model->state != MU_PB_MODEL_STATE_LOADING && i < model->n_shares; i++) {
        const mu_pb_share *share = model->shares[i];
        if (share->awaited_count > 0)
            printf("%s: waiting for %u experts on worker %s\n", model->name, share->awaited_count,
                   share->worker_id);
        if (*share->problem)
            printf("%s: worker %s failed to load: %s\n", model->name, share->worker_id,
                   share->problem);
    }
}

static double milliseconds(uint64_t total_ns, uint64_t calls) {
    return (double)total_ns / (double)calls / 1e6;
}

static void print_notes(const mu_pb_model *model) {
    print_waits(model);
    const mu_pb_timing *all = model->timing;
    if (!all || all->calls == 0)
        return;
    printf("%s: a layer takes %.2f ms: network %.2f, queue %.2f, compute %.2f\n", model->name,
           milliseconds(all->network_ns + all->queue_ns + all->compute_ns, all->calls),
           milliseconds(all->network_ns, all->calls), milliseconds(all->queue_ns, all->calls),
           milliseconds(all->compute_ns, all->calls));
    for (size_t i = 0; i < model->n_shares; i++) {
        const mu_pb_timing *own = model->shares[i]->timing;
        if (own && mu_text_equal(model->shares[i]->worker_id, model->straggler))
            printf("%s: worker %s is the straggler: it ends last in %.0f%% of calls, and adds %.2f "
                   "ms to a layer\n",
                   model->name, model->straggler, 100 * (double)own->calls / (double)all->calls,
                   milliseconds(own->alone_ns, all->calls));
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
        puts("There is no model. See 'muster model load --help'.");
        return MU_OK;
    }
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "MODEL\tSTATE\tTYPE\tEXPERTS\tSIZE\tWORKERS\tREPLICAS"));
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
        print_notes(models[i]);
    return MU_OK;
}

mu_status mu_print_shares(const mu_pb_model *model) {
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "WORKER\tADDRESS\tSPEED\tEXPERTS\tSIZE"));
    for (size_t i = 0; i < model->n_shares; i++) {
        const mu_pb_share *share = model->shares[i];
        MU_TRY(mu_strings_format(&table, "%s\t%s\t%s/s\t%u\t%s", share->worker_id, share->address,
                                 mu_format_bytes(share->speed).text, share->expert_count,
                                 mu_format_bytes(share->bytes).text));
    }
    mu_table_print(&table);
    return MU_OK;
}
