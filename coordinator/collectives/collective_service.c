#include "coordinator/collectives/jobs.h"

#include "services.h"

static mu_status submit(const mu_jobs *jobs, mu_request *request, const char *name,
                        const mu_piece *piece) {
    const mu_identity *caller = mu_request_identity(request);
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_find(jobs, caller, name, &job));
    MU_TRY(mu_job_entry_admit(job, caller, piece->rank));
    return mu_hosted_job_submit(&job->hosted, request, piece);
}

static mu_status serve_part(void *jobs, mu_request *request, const mu_collective_request *message) {
    return submit(jobs, request, message->job, &message->piece);
}

static const struct {
    const mu_method *rpc;
    mu_collective_method method;
} unary[] = {
    {&mu_rpc_coordinator_allreduce, MU_ALLREDUCE},    {&mu_rpc_coordinator_allgather, MU_ALLGATHER},
    {&mu_rpc_coordinator_allgather_v, MU_ALLGATHERV}, {&mu_rpc_coordinator_broadcast, MU_BROADCAST},
    {&mu_rpc_coordinator_barrier, MU_BARRIER},
};

static mu_status serve_whole(void *jobs, mu_request *request,
                             const mu_collective_request *message) {
    const mu_piece *given = &message->piece;
    mu_piece piece = {.manner = MU_WHOLE,
                      .rank = given->rank,
                      .at.sequence = given->at.sequence,
                      .dtype = given->dtype,
                      .op = given->op,
                      .root = given->root,
                      .data = given->data};
    for (size_t i = 0; i < MU_COUNT(unary); i++)
        if (unary[i].rpc == mu_request_method(request))
            piece.method = unary[i].method;
    return submit(jobs, request, message->job, &piece);
}

void mu_collectives_serve(mu_server *server, mu_jobs *jobs) {
    mu_rpc_coordinator_collective_stream_serve(server, serve_part, jobs);
    for (size_t i = 0; i < MU_COUNT(unary); i++)
        mu_server_bind(server, unary[i].rpc, (mu_any_function)serve_whole, jobs);
}
