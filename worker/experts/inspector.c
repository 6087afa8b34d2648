#include "worker/experts/inspector.h"

#include "client/manifest_message.h"
#include "rpc/control.h"
#include "services.h"

typedef struct inspection {
    mu_chore chore;
    const mu_inspector *inspector;
    mu_request *request;
    const mu_pb_inspect_request *wish;
    mu_pb_inspect_reply *found;
} inspection;

static mu_status inspect(mu_chore *chore) {
    inspection *self = MU_OWNER(chore, inspection, chore);
    return mu_inspect(self->inspector->model_dirs, self->wish, &self->found);
}

static void answer(mu_chore *chore, mu_status outcome) {
    MU_SCOPED(mu_free_drop) inspection *self = MU_OWNER(chore, inspection, chore);
    MU_SCOPED(mu_pb_drop) mu_pb_inspect_reply *found = self->found;
    if (mu_failed(outcome))
        mu_request_fail(self->request, outcome);
    else
        mu_rpc_worker_inspect_reply(self->request, found);
}

static mu_status serve_inspect(void *context, mu_request *request,
                               const mu_pb_inspect_request *wish) {
    const mu_inspector *inspector = context;
    MU_SCOPED(mu_free_drop) inspection *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (inspection){{.work = inspect, .done = answer}, inspector, request, wish, NULL};
    MU_TRY(mu_library_submit(inspector->library, &self->chore));
    self = NULL;
    return MU_OK;
}

void mu_inspector_serve(mu_server *server, mu_inspector *inspector) {
    mu_rpc_worker_inspect_serve(server, serve_inspect, inspector);
}
