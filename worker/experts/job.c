#include "worker/experts/job.h"

mu_status mu_sort_pairs(const uint32_t *experts, size_t count, uint32_t expert_count,
                        uint32_t **out) {
    MU_SCOPED(mu_free_drop) uint32_t *starts = NULL;
    MU_TRY(MU_NEW_ARRAY(starts, expert_count + 1));
    MU_TRY(MU_NEW_ARRAY(*out, count));
    for (size_t pair = 0; pair < count; pair++)
        starts[experts[pair] + 1]++;
    for (uint32_t expert = 0; expert < expert_count; expert++)
        starts[expert + 1] += starts[expert];
    for (uint32_t pair = 0; pair < count; pair++)
        (*out)[starts[experts[pair]]++] = pair;
    return MU_OK;
}

mu_status mu_exec_job_prepare(mu_exec_job *job, mu_shelf *shelf) {
    const mu_exec_request *query = job->query;
    const mu_identity *caller = mu_request_identity(job->request);
    const char *name = mu_identity_choose_model(caller, query->model);
    MU_TRY(mu_identity_check_model(caller, name));
    MU_SCOPED(mu_holding_drop) mu_holding *holding = NULL;
    MU_TRY(mu_shelf_find(shelf, name, &holding));
    const mu_manifest *manifest = mu_holding_manifest(holding);
    MU_TRY(mu_exec_check(query, mu_holding_name(holding), manifest, &job->sizes));
    job->model = mu_holding_serial(holding);
    job->hidden = manifest->shape.hidden;
    job->layer_experts = manifest->experts;
    job->expert_bytes = mu_holding_expert_bytes(holding, query->layer);

    const uint32_t *indices = mu_blob_data(query->pair_experts);
    MU_SCOPED(mu_free_drop) mu_expert **experts = NULL;
    MU_TRY(mu_sort_pairs(indices, job->sizes.pairs, manifest->experts, &job->order));
    MU_TRY(MU_NEW_ARRAY(experts, job->sizes.pairs));
    MU_TRY(mu_holding_lend(holding, query->layer, indices, job->order, job->sizes.pairs, experts));
    job->experts = MU_TAKE(experts);
    return MU_OK;
}

void mu_exec_job_destroy(mu_exec_job *job) {
    mu_list_remove(&job->link);
    for (size_t place = job->experts ? job->sizes.pairs : 0; place-- > 0;)
        if (mu_exec_job_starts_expert(job, place))
            mu_expert_release(job->experts[job->order[place]]);
    mu_exec_reply_clear(&job->reply);
    free(job->experts);
    free(job->order);
    free(job->totals);
    free(job);
}
