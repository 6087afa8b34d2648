#include "coordinator/groups/reservations.h"

#include "base/text.h"
#include "services.h"
#include "trust/key.h"

typedef struct reservation {
    mu_list link;
    mu_groups *groups;
    mu_request *request;
    mu_claim *claim;
    mu_room_wait wait;
    bool granted;
} reservation;

/* Members that are in its slots keep them. */
static void release(reservation *self) {
    if (self->claim) {
        self->claim->kept = false;
        mu_claim_trim(self->claim);
        mu_claim_leave(self->claim);
    }
    mu_groups_review_by(self->groups, 0);
    mu_list_remove(&self->link);
    free(self);
}

MU_DEFINE_DROP(reservation, release);

static void end(reservation *self, mu_status reason) {
    mu_request_fail(self->request, reason);
    release(self);
}

static void on_owner_gone(void *self, mu_request *request) {
    (void)request;
    end(self, MU_ERROR(MU_CANCELLED, "the owner has left"));
}

static mu_status serve_reserve(void *context, mu_request *request,
                               const mu_pb_reserve_request *wish) {
    mu_groups *groups = context;
    char id[MU_ID_SIZE];
    mu_resources shape;
    MU_TRY(mu_host_check_serving(&groups->jobs->host));
    MU_TRY(mu_resources_read(wish->resources, wish->n_resources, &shape));
    MU_TRY(mu_id_generate('r', id));
    MU_SCOPED(reservation_drop) reservation *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (reservation){.groups = groups, .request = request};
    MU_TRY(mu_claim_create(&groups->pool, id, &shape, wish->placement, &self->claim));
    self->claim->kept = true;
    MU_TRY(mu_claim_grow(self->claim, wish->slots));
    MU_TRY(mu_room_wait_begin(groups, wish->timeout_seconds, &self->wait));
    mu_log_write(&groups->log, MU_LOG_INFO, "%s is reserving %u slots of %s, as %s",
                 mu_request_identity(request)->id, wish->slots, mu_format_resources(&shape).text,
                 id);
    mu_list_append(&groups->reservations, &self->link);
    mu_request_watch(request, on_owner_gone, MU_TAKE(self));
    return MU_OK;
}

void mu_reservations_serve(mu_server *server, mu_groups *groups) {
    mu_rpc_coordinator_reserve_serve(server, serve_reserve, groups);
}

static mu_status go_on(reservation *self, mu_time now) {
    mu_pb_reserve_reply reply = MU_PB(reserve_reply);
    self->granted = mu_claim_count(self->claim, now).awaited == 0;
    if (self->granted) {
        reply.news_case = MU_PB_RESERVE_REPLY_HAS_ID;
        reply.id = self->claim->id;
    } else {
        reply.news_case = MU_PB_RESERVE_REPLY_HAS_SHORTFALL;
        MU_TRY(mu_room_wait_go_on(self->groups, self->claim, &self->wait, &reply.shortfall));
    }
    if (self->granted || reply.shortfall)
        mu_rpc_coordinator_reserve_report(self->request, &reply);
    return MU_OK;
}

void mu_reservations_review(mu_groups *groups, mu_time now) {
    MU_LIST_EACH (at, &groups->reservations) {
        reservation *self = MU_OWNER(at, reservation, link);
        mu_status status = self->granted ? MU_OK : go_on(self, now);
        if (mu_failed(status))
            end(self, status);
    }
}

void mu_reservations_end(mu_groups *groups, mu_status reason) {
    MU_LIST_EACH (at, &groups->reservations)
        end(MU_OWNER(at, reservation, link), reason);
}

static mu_status check_fit(const mu_resources *needs, const mu_claim *claim) {
    for (size_t i = 0; i < needs->count; i++)
        if (needs->items[i].units > mu_resources_units(&claim->shape, needs->items[i].name))
            return MU_ERROR(
                MU_INVALID_ARGUMENT, "each member needs %s, and the reservation's slots have %s",
                mu_format_resources(needs).text, mu_format_resources(&claim->shape).text);
    return MU_OK;
}

mu_status mu_reservations_join(mu_groups *groups, const char *id, const mu_resources *needs,
                               mu_claim **out) {
    MU_LIST_EACH (at, &groups->reservations) {
        mu_claim *claim = MU_OWNER(at, reservation, link)->claim;
        if (!mu_text_equal(claim->id, id))
            continue;
        MU_TRY(check_fit(needs, claim));
        claim->users++;
        *out = claim;
        return MU_OK;
    }
    return MU_ERROR(MU_NOT_FOUND,
                    "there is no reservation '%.64s': it has been released, or the coordinator has "
                    "restarted since",
                    id);
}
