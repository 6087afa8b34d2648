/* RunGroup: what an owner asks of its group. */
#include <signal.h>

#include "coordinator/groups/member.h"
#include "services.h"

static mu_status open_group(mu_groups *groups, mu_request *request,
                            const mu_pb_group_request *wish) {
    if (wish->wish_case != MU_PB_GROUP_REQUEST_HAS_SETTINGS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "a group's first request must have its settings");
    mu_hosted_group *group = NULL;
    MU_TRY(mu_hosted_group_create(groups, mu_request_opening(request), wish->settings, &group));
    mu_request_set_call_state(request, group);
    return MU_OK;
}

static mu_status pass_input(const mu_hosted_group *group, const mu_pb_member_input *input) {
    for (size_t i = 0, rank = 0; i < input->n_keys; i++) {
        mu_hosted_member *member = mu_hosted_group_find(group, input->keys[i], &rank);
        if (member)
            MU_TRY(mu_hosted_member_feed(member, input->data));
    }
    return MU_OK;
}

static mu_status pass_signal(const mu_hosted_group *group, uint32_t number) {
    if (number == 0 || number >= NSIG)
        return MU_ERROR(MU_INVALID_ARGUMENT, "there is no signal %u", number);
    for (size_t rank = 0; rank < group->count; rank++)
        mu_hosted_member_signal(mu_hosted_member_at(group, rank), number);
    return MU_OK;
}

static mu_status carry_out(mu_hosted_group *group, const mu_pb_group_request *wish) {
    if (wish->wish_case == MU_PB_GROUP_REQUEST_HAS_INPUT)
        return pass_input(group, wish->input);
    if (wish->wish_case == MU_PB_GROUP_REQUEST_HAS_SIGNAL)
        return pass_signal(group, wish->signal);
    if (group->phase != MU_GROUP_STEADY)
        return MU_ERROR(MU_FAILED_PRECONDITION, "a change to a group must wait for the last one");
    if (wish->wish_case == MU_PB_GROUP_REQUEST_HAS_ADD)
        mu_hosted_group_add(group, wish->add);
    else if (wish->wish_case == MU_PB_GROUP_REQUEST_HAS_REMOVE)
        mu_hosted_group_remove(group, wish->remove);
    else if (wish->wish_case == MU_PB_GROUP_REQUEST_HAS_SORT)
        mu_hosted_group_sort(group, wish->sort->first_node_id);
    else
        return MU_ERROR(MU_INVALID_ARGUMENT, "the request asks nothing of a group that is open");
    return MU_OK;
}

/* The call's state is its group. No request comes once that has answered the opening. */
static mu_status serve_group(void *context, mu_request *request, const mu_pb_group_request *wish) {
    mu_groups *groups = context;
    MU_TRY(mu_host_check_serving(&groups->jobs->host));
    if (!wish) {
        mu_request_read_on(request);
        mu_request_dismiss_at_end(request);
        return MU_OK;
    }
    mu_hosted_group *group = mu_request_call_state(request);
    MU_TRY(group ? carry_out(group, wish) : open_group(groups, request, wish));
    mu_request_dismiss(request);
    return MU_OK;
}

void mu_group_service_serve(mu_server *server, mu_groups *groups) {
    mu_rpc_coordinator_run_group_serve(server, serve_group, groups);
}
