#include "promises.h"

#include <string.h>

#define POLL_INTERVAL (250 * MU_MILLISECOND)

/* Of a call: its function. */
static int name_length(const char *what) {
    return (int)strcspn(what, "(");
}

static void on_overdue(sim_alarm *alarm) {
    const sim_limit *limit = MU_OWNER(alarm, sim_limit, alarm);
    mu_time excused_until = limit->process->frozen_until + limit->span;
    if (sim_now() < excused_until)
        sim_alarm_set(alarm, excused_until);
    else if (!limit->process->dead)
        sim_fail("%s has waited over %g s: %.*s", limit->process->name, mu_seconds(limit->span),
                 name_length(limit->what), limit->what);
}

void sim_limit_begin(sim_limit *limit, mu_time span, const char *what) {
    *limit = (sim_limit){{.ring = on_overdue}, sim_current_process(), span, what};
    sim_alarm_set(&limit->alarm, sim_now() + span);
}

void sim_limit_end(sim_limit *limit) {
    mu_list_remove(&limit->alarm.link);
}

void sim_await(bool (*condition)(void), const char *what) {
    SIM_WITHIN(SIM_RECOVERY, what);
    while (!condition())
        sim_sleep(POLL_INTERVAL);
    sim_trace("sees that %s", what);
}

bool sim_succeeded(mu_status status, unsigned allowed, const char *what) {
    if (!mu_failed(status))
        return true;
    SIM_CHECK(SIM_CODE(status.code) & allowed && *status.message,
              "%.*s may not fail with code %d: %s", name_length(what), what, status.code,
              status.message);
    sim_trace("%.*s fails: %s", name_length(what), what, status.message);
    return false;
}
