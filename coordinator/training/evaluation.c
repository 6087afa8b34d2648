/* What trainers find when they evaluate a run's weights. */
#include <inttypes.h>

#include "base/text.h"
#include "coordinator/training/run.h"

static void log_once(mu_run *run) {
    const mu_tally *tally = &run->evaluation;
    if (run->evaluation_logged || tally->reports == 0)
        return;
    run->evaluation_logged = true;
    char metrics[768] = "";
    for (size_t i = 0; i < tally->metric_count; i++)
        mu_text_append(metrics, sizeof metrics, ", %s %g", tally->metrics[i].name,
                       mu_average_value(tally->metrics[i].average));
    mu_log_write(run->log, MU_LOG_INFO,
                 "run '%s' at step %" PRIu64 ", evaluated on %" PRIu64 " samples: loss %g%s",
                 run->settings.name, tally->step, tally->samples, mu_average_value(tally->loss),
                 metrics);
}

static mu_status check_report(const mu_run *run, const mu_pb_report_evaluation_request *report) {
    MU_TRY(mu_tally_check("evaluation", report->samples, report->n_metrics));
    if (report->step > run->course.step)
        return MU_ERROR(MU_ABORTED, "it evaluated step %" PRIu64 ", and the run is at %" PRIu64,
                        report->step, run->course.step);
    return MU_OK;
}

mu_status mu_seat_report_evaluation(mu_seat *seat, const mu_pb_report_evaluation_request *report) {
    mu_run *run = seat->run;
    mu_tally *tally = &run->evaluation;
    mu_status verdict = check_report(run, report);
    if (mu_failed(verdict))
        return mu_seat_refuse(seat, verdict);
    /* One that is resent counts once, and one of an earlier step is no longer of interest. */
    if (seat->trainer->evaluated > report->step || report->step < tally->step)
        return MU_OK;
    seat->trainer->evaluated = report->step + 1;
    if (report->step > tally->step || tally->reports == 0) {
        log_once(run);
        *tally = (mu_tally){.step = report->step};
        run->evaluation_logged = false;
    }
    mu_tally_add(tally, report->samples, report->loss, report->metrics, report->n_metrics);
    bool all = true;
    MU_LIST_EACH (at, &run->seats)
        all &= MU_OWNER(at, mu_seat, link)->trainer->evaluated > report->step;
    if (all)
        log_once(run);
    return MU_OK;
}
