/* What a trainer found: the numbers that go with a push, and evaluations. */
#include "base/sized.h"
#include "base/text.h"
#include "client/cluster.h"
#include "client/training/trainer_private.h"

mu_status mu_findings_read(const mu_trainer *trainer, const mu_trainer_report *report,
                           mu_findings *out) {
    mu_trainer_report known = {0};
    MU_TRY(mu_read_sized(report, &known, sizeof known));
    if (!trainer->assignment)
        return MU_ERROR(MU_FAILED_PRECONDITION, "the trainer has no weights: pull first");
    if (known.metric_count > MU_COUNT(out->storage))
        return MU_ERROR(MU_INVALID_ARGUMENT, "a report has at most %zu metrics",
                        MU_COUNT(out->storage));
    out->samples = known.samples;
    out->loss = known.loss;
    out->metric_count = known.metric_count;
    for (size_t i = 0; i < known.metric_count; i++) {
        if (!known.metrics || !mu_text_is_set(known.metrics[i].name))
            return MU_ERROR(MU_INVALID_ARGUMENT, "metric %zu has no name", i);
        out->storage[i] =
            MU_PB(metric, .name = (char *)known.metrics[i].name, .value = known.metrics[i].value);
        out->metrics[i] = &out->storage[i];
    }
    return MU_OK;
}

typedef struct evaluation {
    mu_exchange exchange;
    mu_pb_report_evaluation_request request;
} evaluation;

static void on_reply(void *exchange, mu_status status, const mu_pb_report_evaluation_reply *reply) {
    (void)reply;
    mu_exchange_ended(exchange, status);
}

static mu_status begin(mu_exchange *exchange, const mu_tether *tether) {
    evaluation *self = MU_OWNER(exchange, evaluation, exchange);
    self->request.seat = tether->terms->seat;
    return mu_rpc_coordinator_report_evaluation_start(tether->channel, &self->request, MU_NEVER,
                                                      on_reply, exchange, &exchange->call);
}

mu_status mu_trainer_report_evaluation(mu_trainer *trainer, const mu_trainer_report *report) {
    mu_findings findings;
    MU_TRY(mu_findings_read(trainer, report, &findings));
    evaluation self = {
        {.lack = "took no evaluation", .begin = begin},
        MU_PB(report_evaluation_request, .step = trainer->assignment->step,
              .samples = findings.samples, .loss = findings.loss,
              .n_metrics = findings.metric_count, .metrics = findings.metrics),
    };
    mu_status status = mu_liaison_perform(trainer->liaison, &self.exchange);
    /* The trainer's speed, and so its batch size, is to come from training alone. */
    trainer->working_since = mu_now();
    return status.code == MU_ABORTED ? MU_OK : status;
}
