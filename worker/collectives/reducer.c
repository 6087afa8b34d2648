#include "worker/collectives/reducer.h"

#include <inttypes.h>

#include "base/text.h"
#include "services.h"
#include "trust/ticket.h"

static void forget(mu_hosted_job *job) {
    mu_hosted_job_close(job, MU_OK);
    free(job);
}

MU_DEFINE_DROP(mu_hosted_job, forget);

static mu_status learn(mu_host *host, const char *id, const mu_pb_ticket_claims *claims,
                       mu_hosted_job **out) {
    MU_SCOPED(mu_hosted_job_drop) mu_hosted_job *job = NULL;
    MU_TRY(MU_NEW(job));
    MU_TRY(mu_hosted_job_open(host, id, claims->settings, job));
    job->idle = forget;
    *out = MU_TAKE(job);
    return MU_OK;
}

/* A signature costs more than reducing a part, so each holder's is checked once. */
static mu_status admit(mu_reducer *reducer, const mu_identity *caller,
                       const mu_collective_request *message, mu_hosted_job **out) {
    uint32_t rank = message->piece.rank;
    MU_SCOPED(mu_pb_drop) mu_pb_ticket_claims *claims = NULL;
    MU_TRY(mu_ticket_read(message->ticket, &claims));
    if (claims->rank != rank || claims->session != message->piece.session ||
        !mu_text_equal(claims->holder, caller->id))
        return MU_ERROR(MU_PERMISSION_DENIED, "the ticket is not for %s as rank %u of this session",
                        caller->id, rank);
    char id[MU_ID_SIZE] = "";
    mu_text_append(id, sizeof id, "%" PRIx64, claims->session);
    *out = mu_host_find(&reducer->host, id);
    if (*out) {
        MU_TRY(mu_job_check_rank((*out)->rules, rank));
        if (mu_text_equal((*out)->holders[rank], caller->id))
            return MU_OK;
    }
    mu_token_key key;
    MU_TRY(mu_gate_token_key(reducer->gate, &key));
    MU_TRY(mu_ticket_verify(&key, message->ticket));
    if (!*out)
        MU_TRY(learn(&reducer->host, id, claims, out));
    MU_SET_TEXT((*out)->holders[rank], caller->id);
    return MU_OK;
}

static mu_status serve_part(void *context, mu_request *request,
                            const mu_collective_request *message) {
    mu_reducer *reducer = context;
    mu_hosted_job *job = NULL;
    MU_TRY(mu_host_check_serving(&reducer->host));
    MU_TRY(admit(reducer, mu_request_identity(request), message, &job));
    reducer->bytes_received += mu_blob_size(message->piece.data);
    return mu_hosted_job_submit(job, request, &message->piece);
}

void mu_reducer_serve(mu_server *server, mu_gate *gate, mu_reducer *reducer) {
    reducer->gate = gate;
    mu_rpc_worker_collective_stream_serve(server, serve_part, reducer);
}

void mu_reducer_stop(mu_reducer *reducer) {
    mu_host_stop(&reducer->host);
    while (reducer->gate && !mu_list_is_empty(&reducer->host.jobs))
        forget(MU_OWNER(reducer->host.jobs.next, mu_hosted_job, link));
}
