#include "coordinator/groups/launch.h"

#include <inttypes.h>

#include "base/text.h"
#include "client/groups/program.h"
#include "coordinator/groups/member.h"

/* Longer than any run. It is the end of the job that takes its use away. */
#define TOKEN_LIFETIME (366 * 86400)

static mu_status begin_job(mu_hosted_group *group) {
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_add(group->groups->jobs,
                       &MU_PB(job_settings, .name = group->id, .world_size = (uint32_t)group->count,
                              .timeout_seconds = group->settings->job_timeout_seconds),
                       &job));
    job->transient = true;
    MU_SET_TEXT(group->job_id, job->hosted.id);
    return MU_OK;
}

void mu_launch_end_job(mu_hosted_group *group) {
    mu_job_entry *job = *group->job_id ? mu_jobs_with_id(group->groups->jobs, group->job_id) : NULL;
    if (job)
        mu_job_entry_remove(job, MU_ERROR(MU_ABORTED, "group %s has ended", group->id));
    *group->job_id = '\0';
}

static mu_status add_token(const mu_hosted_member *member, mu_strings *variables) {
    mu_pb_scope scope = MU_PB(scope, .kind = MU_PB_SCOPE_KIND_JOB, .name = member->group->id,
                              .place_case = MU_PB_SCOPE_HAS_RANK, .rank = member->rank);
    MU_SCOPED(mu_pb_drop) mu_pb_create_token_reply *made = NULL;
    MU_TRY(mu_issuer_make_token(member->group->groups->issuer,
                                &MU_PB(create_token_request, .role = MU_PB_ROLE_CLIENT,
                                       .scope = &scope, .lifetime_seconds = TOKEN_LIFETIME),
                                &made));
    return mu_strings_format(variables, "MUSTER_TOKEN=%s", made->token);
}

/* As under torchrun, ranks with a GPU each see those of all the ranks on their worker, so that
 * LOCAL_RANK picks their own and NCCL finds their neighbours'. With more or less than one,
 * LOCAL_RANK would pick another's, and they see only their own. */
static mu_status add_rank(const mu_hosted_member *member, mu_strings *variables) {
    const mu_hosted_group *group = member->group;
    const mu_hosted_member *first = mu_hosted_member_at(group, 0);
    MU_SCOPED(mu_strings_clear) mu_strings gpu_ids = {0};
    size_t before = 0;
    size_t beside = 0;
    for (size_t rank = 0; rank < group->count; rank++) {
        const mu_pb_group_member *other = group->roll[rank];
        if (!mu_text_equal(other->node_id, member->node_id))
            continue;
        before += rank < member->rank;
        beside++;
        for (size_t i = 0; i < other->n_gpu_ids; i++)
            MU_TRY(mu_strings_add_unique(&gpu_ids, other->gpu_ids[i]));
    }
    bool one_each = mu_resources_units(&group->claim->shape, MU_GPU) == MU_ONE;
    MU_TRY(mu_variables_add_list(variables, "CUDA_VISIBLE_DEVICES",
                                 one_each ? &gpu_ids : &member->gpu_ids));
    MU_TRY(mu_strings_format(variables, "RANK=%u", member->rank));
    MU_TRY(mu_strings_format(variables, "WORLD_SIZE=%zu", group->count));
    MU_TRY(mu_strings_format(variables, "LOCAL_RANK=%zu", before));
    MU_TRY(mu_strings_format(variables, "LOCAL_WORLD_SIZE=%zu", beside));
    MU_TRY(mu_strings_format(variables, "MASTER_ADDR=%s", first->address.host));
    MU_TRY(mu_strings_format(variables, "MASTER_PORT=%u", first->free_port));
    MU_TRY(mu_strings_format(variables, "MUSTER_JOB=%s", group->id));
    return add_token(member, variables);
}

static mu_status list_variables(const mu_hosted_member *member, mu_strings *variables) {
    const mu_hosted_group *group = member->group;
    uint64_t cores = mu_resources_units(&group->claim->shape, MU_CPU) / MU_ONE;
    MU_TRY(mu_strings_format(variables, "OMP_NUM_THREADS=%" PRIu64, MU_MAX(cores, 1)));
    MU_TRY(mu_strings_format(variables, "MUSTER_RESTART_COUNT=%u", group->settings->restarts));
    MU_TRY(mu_strings_add(variables, "PYTHONUNBUFFERED=1"));
    MU_TRY(mu_variables_add_list(variables, "MUSTER_GPU_IDS", &member->gpu_ids));
    MU_TRY(group->settings->job
               ? add_rank(member, variables)
               : mu_variables_add_list(variables, "CUDA_VISIBLE_DEVICES", &member->gpu_ids));
    const mu_pb_program *program = group->settings->program;
    return mu_words_read(program->variables, program->n_variables, variables);
}

static mu_status launch(mu_hosted_member *member) {
    mu_hosted_group *group = member->group;
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *words = NULL;
    MU_TRY(list_variables(member, &variables));
    MU_TRY(mu_words_lend(variables.items, variables.count, &words));
    mu_pb_program program = *group->settings->program;
    program.variables = words;
    program.n_variables = variables.count;
    return mu_hosted_member_launch(
        member, &MU_PB(launch, .program = &program, .group = group->id, .owner = group->owner_id));
}

mu_status mu_launch_newcomers(mu_hosted_group *group) {
    mu_log_write(&group->groups->log, MU_LOG_INFO, "%s at %s runs %zu member%s of group %s: %s",
                 group->owner_id, group->owner_address.text, group->wanted,
                 group->wanted == 1 ? "" : "s", group->id,
                 mu_program_describe(group->settings->program).text);
    if (group->settings->job)
        MU_TRY(begin_job(group));
    for (size_t rank = group->count - group->wanted; rank < group->count; rank++)
        MU_TRY(launch(mu_hosted_member_at(group, rank)));
    return MU_OK;
}
