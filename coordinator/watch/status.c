#include "coordinator/watch/status.h"

#include <unistd.h>

#include "base/machine.h"
#include "coordinator/experts/heat.h"
#include "coordinator/experts/portrait.h"
#include "coordinator/groups/describe.h"
#include "coordinator/training/runs.h"
#include "services.h"

/* An errand to the bulk thread and back. */
typedef struct inquiry {
    mu_task task;
    mu_coordinator *coordinator;
    mu_identity viewer;
    bool drawn;
    mu_overview_receiver receive;
    void *context;
    mu_status outcome;
    mu_findings found;
    mu_messages workers, models, heat_maps;
} inquiry;

static void destroy_inquiry(inquiry *self) {
    mu_findings *found = &self->found;
    mu_messages *lists[] = {
        &found->jobs,   &found->runs,  &found->loss_curves, &found->groups, &found->reservations,
        &found->demand, &found->nodes, &self->workers,      &self->models,  &self->heat_maps};
    for (size_t i = 0; i < MU_COUNT(lists); i++)
        mu_messages_clear(lists[i]);
    free(self);
}

static mu_status look_on_bulk_thread(inquiry *self) {
    const mu_coordinator *coordinator = self->coordinator;
    MU_TRY(mu_jobs_describe(&coordinator->jobs, &self->viewer, &self->found.jobs));
    MU_TRY(mu_groups_describe(&coordinator->groups, &self->viewer, &self->found));
    return mu_runs_describe(coordinator->runs, &self->viewer, &self->found.runs,
                            self->drawn ? &self->found.loss_curves : NULL);
}

static mu_status look_on_main_thread(inquiry *self) {
    const mu_experts *experts = &self->coordinator->experts;
    MU_TRY(mu_roster_describe(experts->roster, &self->workers));
    MU_TRY(mu_portray_all(experts->registry, &self->viewer, &self->models));
    return self->drawn ? mu_heat_describe(experts->registry, &self->heat_maps) : MU_OK;
}

static mu_pb_coordinator_info describe_self(const mu_coordinator *coordinator) {
    const mu_strings *addresses = &coordinator->issuer.credentials.addresses;
    return MU_PB(coordinator_info, .n_addresses = addresses->count, .addresses = addresses->items,
                 .release = MU_VERSION, .pid = (uint32_t)getpid(),
                 .resident_bytes = mu_machine_resident_bytes(), .unix_ms = mu_unix_now_ms(),
                 .certificate_expires = mu_keyring_expires(coordinator->issuer.keyring),
                 .certificate_lifetime =
                     coordinator->issuer.authority ? coordinator->issuer.lifetime : 0,
                 .http = (char *)(coordinator->http ? mu_http_address(coordinator->http) : ""));
}

#define LIST(field, list) .n_##field = (list).count, .field = (list).items

static void report(mu_task *task) {
    inquiry *self = MU_OWNER(task, inquiry, task);
    const mu_findings *found = &self->found;
    mu_status outcome = mu_failed(self->outcome) ? self->outcome : look_on_main_thread(self);
    mu_pb_coordinator_info coordinator = describe_self(self->coordinator);
    mu_pb_status_reply status =
        MU_PB(status_reply, .coordinator = &coordinator, LIST(workers, self->workers),
              LIST(models, self->models), LIST(jobs, found->jobs), LIST(runs, found->runs),
              LIST(groups, found->groups), LIST(reservations, found->reservations),
              LIST(demand, found->demand), LIST(nodes, found->nodes));
    mu_pb_overview overview = MU_PB(overview, .status = &status, LIST(heat_maps, self->heat_maps),
                                    LIST(loss_curves, found->loss_curves));
    self->receive(self->context, outcome, mu_failed(outcome) ? NULL : &overview);
    self->coordinator->jobs.errands--;
    destroy_inquiry(self);
}

static void visit_bulk_thread(mu_task *task) {
    inquiry *self = MU_OWNER(task, inquiry, task);
    self->outcome = look_on_bulk_thread(self);
    task->run = report;
    mu_engine_post(self->coordinator->members.engine, task);
}

mu_status mu_overview_start(mu_coordinator *coordinator, const mu_identity *viewer, bool drawn,
                            mu_overview_receiver receive, void *context) {
    MU_TRY(mu_host_check_serving(&coordinator->jobs.host));
    inquiry *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (inquiry){{.run = visit_bulk_thread}, coordinator, *viewer, drawn, receive,
                      .context = context};
    coordinator->jobs.errands++;
    mu_engine_post(coordinator->jobs.host.driver.engine, &self->task);
    return MU_OK;
}

static void reply_status(void *request, mu_status status, const mu_pb_overview *overview) {
    if (overview)
        mu_rpc_coordinator_status_reply(request, overview->status);
    else
        mu_request_fail(request, status);
}

static mu_status serve_status(void *coordinator, mu_request *request,
                              const mu_pb_status_request *message) {
    (void)message;
    return mu_overview_start(coordinator, mu_request_identity(request), false, reply_status,
                             request);
}

void mu_status_serve(mu_server *server, mu_coordinator *coordinator) {
    mu_rpc_coordinator_status_serve(server, serve_status, coordinator);
}
