/* What a server does to all the calls of one engine: bounding strangers, evicting, winding down. */
#include "rpc/served_call.h"

/* Of calls that have no identity or were refused, and that their callers keep unfinished. */
enum {
    MAX_LOITERERS = 1024
};
#define ANONYMOUS_PATIENCE (2 * MU_SECOND)

void mu_lane_remove_loiterer(mu_served_call *call) {
    call->lane->loiterer_count -= mu_list_is_linked(&call->loitering);
    mu_list_remove(&call->loitering);
}

static mu_served_call *oldest_loiterer(const mu_lane *lane) {
    return lane->loiterer_count ? MU_OWNER(lane->loiterers.next, mu_served_call, loitering) : NULL;
}

static void move_on(mu_served_call *loiterer, mu_status reason) {
    mu_lane_remove_loiterer(loiterer);
    mu_served_call_cancel(loiterer, reason);
}

/* The oldest gives way. An honest call is over in moments, so no flood keeps one out. */
void mu_lane_add_loiterer(mu_served_call *call) {
    mu_lane *lane = call->lane;
    if (lane->loiterer_count == MAX_LOITERERS)
        move_on(oldest_loiterer(lane),
                MU_ERROR(MU_RESOURCE_EXHAUSTED, "%d later calls with no identity are unfinished",
                         MAX_LOITERERS));
    mu_list_append(&lane->loiterers, &call->loitering);
    lane->loiterer_count++;
}

void mu_lane_evict(mu_lane *lane) {
    mu_time overdue = mu_now() - ANONYMOUS_PATIENCE;
    for (mu_served_call *call; (call = oldest_loiterer(lane)) && call->started < overdue;)
        move_on(call, MU_ERROR(MU_DEADLINE_EXCEEDED, "a call with no identity may take %g s",
                               mu_seconds(ANONYMOUS_PATIENCE)));
    MU_LIST_EACH (at, &lane->calls) {
        mu_served_call *call = MU_OWNER(at, mu_served_call, link);
        mu_status verdict = mu_served_call_recheck(call);
        if (mu_failed(verdict) && call->closing.pending)
            mu_served_call_cancel(call, verdict);
    }
}

void mu_lane_wind_down(mu_lane *lane) {
    MU_LIST_EACH (at, &lane->calls) {
        mu_served_call *call = MU_OWNER(at, mu_served_call, link);
        bool endless = call->binding && mu_method_listens(call->binding->method);
        bool idle = !call->input_over && mu_list_is_empty(&call->requests);
        if (endless || idle)
            mu_served_call_end(call, MU_SHUTTING_DOWN("server"));
        call->input_over = true;
        mu_served_call_send(call);
    }
}

bool mu_lane_is_busy(const mu_lane *lane) {
    MU_LIST_EACH (at, &lane->calls) {
        const mu_served_call *call = MU_OWNER(at, mu_served_call, link);
        if (call->closing.pending || call->sending.pending)
            return true;
    }
    return false;
}
