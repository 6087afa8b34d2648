#include "coordinator/collectives/directory.h"

#include <string.h>

#include "base/text.h"
#include "services.h"
#include "tensor/checksum.h"
#include "trust/key.h"

#define BULLETIN_INTERVAL (500 * MU_MILLISECOND)

/* The realm of those with no job. A job's is its id. */
#define OPEN_REALM "all"

typedef struct attendee {
    mu_list link;
    mu_index_entry place;
    mu_directory *directory;
    mu_request *request;
    const char *address; /* the request's */
    size_t told;         /* of so many revocations */
} attendee;

static mu_pb_revocations revocations_of(const mu_directory *directory) {
    return MU_PB(revocations, .n_ids = directory->revoked.count, .ids = directory->revoked.items);
}

static mu_status refresh(mu_directory *directory) {
    return mu_gate_copy_revocations(directory->jobs->members->gate, &directory->revoked);
}

/* Confines `peer` to the rank that `caller` claims, and tells of the job in `reply`. */
static mu_status place_in_job(const mu_jobs *jobs, const mu_identity *caller,
                              const mu_pb_certify_peer_request *wish, mu_identity *peer,
                              mu_pb_certify_peer_reply *reply) {
    uint32_t rank = !*wish->job && caller->scope.has_rank ? caller->scope.rank : wish->rank;
    mu_job_entry *job = NULL;
    MU_TRY(mu_jobs_find(jobs, caller, wish->job, &job));
    MU_TRY(mu_job_entry_admit(job, caller, rank));
    peer->scope = (mu_scope){MU_PB_SCOPE_KIND_JOB, .has_rank = true, .rank = rank};
    MU_SET_TEXT(peer->scope.name, job->hosted.id);
    reply->realm = job->hosted.id;
    reply->job = job->settings->name;
    reply->rank = rank;
    reply->world_size = job->settings->world_size;
    reply->timeout_seconds = job->settings->timeout_seconds;
    return MU_OK;
}

static mu_status certify(void *context, mu_request *request,
                         const mu_pb_certify_peer_request *wish) {
    mu_directory *directory = context;
    const mu_issuer *issuer = directory->jobs->members->issuer;
    const mu_identity *caller = mu_request_identity(request);
    MU_TRY(refresh(directory));
    char name[MU_ID_SIZE];
    MU_TRY(mu_id_generate('e', name));
    mu_pb_revocations revocations = revocations_of(directory);
    mu_pb_certify_peer_reply reply = MU_PB(
        certify_peer_reply, .ca = (char *)mu_authority_certificate(issuer->peers), .name = name,
        .realm = OPEN_REALM, .revocations = &revocations, .host = issuer->hosts.items[0]);
    mu_identity peer = *caller;
    peer.role = MU_PB_ROLE_CLIENT;
    if (*wish->job || caller->scope.kind)
        MU_TRY(place_in_job(directory->jobs, caller, wish, &peer, &reply));
    MU_SCOPED(mu_free_drop) char *certificate = NULL;
    MU_TRY(mu_authority_issue_peer(issuer->peers, &peer, wish->public_key, name, reply.realm,
                                   &certificate));
    reply.certificate = certificate;
    mu_rpc_coordinator_certify_peer_reply(request, &reply);
    return MU_OK;
}

static void tell(attendee *self) {
    mu_pb_revocations revocations = revocations_of(self->directory);
    self->told = revocations.n_ids;
    mu_rpc_coordinator_attend_peers_report(self->request,
                                           &MU_PB(attend_peers_reply, .revocations = &revocations));
}

static void publish(mu_timer *timer) {
    mu_directory *directory = MU_OWNER(timer, mu_directory, bulletin);
    if (mu_list_is_empty(&directory->attendees))
        return;
    mu_timer_set(directory->jobs->host.driver.engine, timer, mu_now() + BULLETIN_INTERVAL);
    if (mu_failed(refresh(directory)))
        return;
    MU_LIST_EACH (at, &directory->attendees) {
        attendee *each = MU_OWNER(at, attendee, link);
        if (each->told != directory->revoked.count && mu_request_backlog(each->request) == 0)
            tell(each);
    }
}

static void on_left(void *context, mu_request *request) {
    MU_SCOPED(mu_free_drop) attendee *self = context;
    mu_index_remove(&self->directory->places, &self->place);
    mu_list_remove(&self->link);
    mu_request_dismiss(request);
}

static mu_status find_place(const mu_directory *directory, const mu_request *request,
                            const mu_pb_peer_place *place, mu_job_entry **job, mu_index_key *out) {
    if (!place)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a place is needed, with a job and a rank");
    MU_TRY(mu_jobs_find(directory->jobs, mu_request_identity(request), place->job, job));
    MU_TRY(mu_job_check_rank((*job)->hosted.rules, place->rank));
    uint64_t job_key = mu_hash_of((*job)->hosted.id, strlen((*job)->hosted.id), 0);
    *out = (mu_index_key){job_key,
                          mu_hash_of(place->circle, strlen(place->circle), job_key + place->rank)};
    return MU_OK;
}

static mu_status take_place(attendee *self, const mu_pb_peer_place *place) {
    mu_index *places = &self->directory->places;
    mu_job_entry *job = NULL;
    mu_index_key key;
    if (strlen(self->address) > MU_ID_SIZE + sizeof(mu_address_text))
        return MU_ERROR(MU_INVALID_ARGUMENT, "the address is too long");
    MU_TRY(find_place(self->directory, self->request, place, &job, &key));
    MU_TRY(mu_job_entry_admit(job, mu_request_identity(self->request), place->rank));
    mu_index_entry *earlier = mu_index_find(places, key);
    if (earlier)
        mu_index_remove(places, earlier);
    mu_index_add(places, &self->place, key);
    return MU_OK;
}

static mu_status attend(void *context, mu_request *request,
                        const mu_pb_attend_peers_request *wish) {
    mu_directory *directory = context;
    const mu_identity *caller = mu_request_identity(request);
    MU_TRY(mu_identity_check_job(caller, caller->scope.name));
    MU_TRY(refresh(directory));
    MU_SCOPED(mu_free_drop) attendee *self = NULL;
    MU_TRY(MU_NEW(self));
    *self = (attendee){.directory = directory, .request = request, .address = wish->address};
    if (wish->place)
        MU_TRY(take_place(self, wish->place));
    mu_list_append(&directory->attendees, &self->link);
    tell(self);
    mu_request_watch(request, on_left, MU_TAKE(self));
    if (!mu_timer_is_set(&directory->bulletin))
        publish(&directory->bulletin);
    return MU_OK;
}

static mu_status find(void *context, mu_request *request, const mu_pb_find_peer_request *wish) {
    mu_directory *directory = context;
    mu_job_entry *job = NULL;
    mu_index_key key;
    MU_TRY(find_place(directory, request, wish->place, &job, &key));
    const mu_index_entry *found = mu_index_find(&directory->places, key);
    mu_pb_find_peer_reply reply = MU_PB(find_peer_reply);
    if (found) {
        const attendee *there = MU_OWNER(found, attendee, place);
        reply.address = (char *)there->address;
        reply.id = (char *)mu_request_identity(there->request)->id;
        reply.expires = mu_request_identity(there->request)->expires;
    }
    mu_rpc_coordinator_find_peer_reply(request, &reply);
    return MU_OK;
}

void mu_directory_serve(mu_server *server, mu_jobs *jobs, mu_directory *directory) {
    *directory = (mu_directory){.jobs = jobs, .bulletin.fire = publish};
    mu_list_init(&directory->attendees);
    mu_rpc_coordinator_certify_peer_serve(server, certify, directory);
    mu_rpc_coordinator_attend_peers_serve(server, attend, directory);
    mu_rpc_coordinator_find_peer_serve(server, find, directory);
}

void mu_directory_close(mu_directory *directory) {
    mu_timer_cancel(&directory->bulletin);
    mu_index_clear(&directory->places);
    mu_strings_clear(&directory->revoked);
}
