#include "coordinator/training/tally.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "coordinator/training/step.h"

double mu_average_value(mu_average average) {
    return average.weight > 0 ? average.sum / average.weight : NAN;
}

static void average_add(mu_average *average, double value, double weight) {
    if (isfinite(value))
        *average = (mu_average){average->sum + value * weight, average->weight + weight};
}

/* NULL if there is no room. */
static mu_average *find_metric(mu_tally *tally, const char *name) {
    for (size_t i = 0; i < tally->metric_count; i++)
        if (mu_text_equal(tally->metrics[i].name, name))
            return &tally->metrics[i].average;
    if (tally->metric_count == MU_MAX_METRICS || mu_failed(mu_name_check(name)))
        return NULL;
    MU_SET_TEXT(tally->metrics[tally->metric_count].name, name);
    return &tally->metrics[tally->metric_count++].average;
}

mu_status mu_tally_check(const char *kind, uint64_t samples, size_t metric_count) {
    if (samples == 0 || samples > MU_MAX_PUSH_SAMPLES)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its %s has %" PRIu64 " samples, and needs 1 to 2^40",
                        kind, samples);
    if (metric_count > MU_MAX_METRICS)
        return MU_ERROR(MU_INVALID_ARGUMENT, "its %s has more than %d metrics", kind,
                        MU_MAX_METRICS);
    return MU_OK;
}

void mu_tally_add(mu_tally *tally, uint64_t samples, double loss, mu_pb_metric *const *metrics,
                  size_t count) {
    tally->reports++;
    tally->samples += samples;
    average_add(&tally->loss, loss, (double)samples);
    for (size_t i = 0; i < count; i++) {
        mu_average *average = find_metric(tally, metrics[i]->name);
        if (average)
            average_add(average, metrics[i]->value, (double)samples);
    }
}

mu_status mu_tally_describe(const mu_tally *tally, mu_pb_step_report **out) {
    if (tally->reports == 0)
        return MU_OK;
    MU_SCOPED(mu_messages_clear) mu_messages metrics = {0};
    for (size_t i = 0; i < tally->metric_count; i++) {
        mu_pb_metric metric = MU_PB(metric, .name = (char *)tally->metrics[i].name,
                                    .value = mu_average_value(tally->metrics[i].average));
        MU_TRY(mu_messages_add(&metrics, &metric.base));
    }
    return MU_PB_CLONE(*out,
                       &MU_PB(step_report, .step = tally->step, .reports = tally->reports,
                              .samples = tally->samples, .loss = mu_average_value(tally->loss),
                              .n_metrics = metrics.count, .metrics = metrics.items));
}

static void merge(mu_average *average, mu_average other) {
    average_add(average, mu_average_value(other), other.weight);
}

static void halve(mu_curve *curve) {
    mu_curve finer = *curve;
    *curve = (mu_curve){finer.added, .halvings = finer.halvings + 1};
    for (size_t i = 0; i < MU_CURVE_POINTS; i++) {
        curve->points[i / 2].last_step = finer.points[i].last_step;
        merge(&curve->points[i / 2].loss, finer.points[i].loss);
    }
}

void mu_curve_add(mu_curve *curve, const mu_tally *step) {
    if (curve->added >> curve->halvings == MU_CURVE_POINTS)
        halve(curve);
    uint64_t at = curve->added++ >> curve->halvings;
    curve->points[at].last_step = step->step;
    merge(&curve->points[at].loss, step->loss);
}

mu_status mu_curve_describe(const mu_curve *curve, const char *run, mu_messages *out) {
    uint64_t steps[MU_CURVE_POINTS];
    double losses[MU_CURVE_POINTS];
    size_t count = 0;
    for (size_t i = 0; i < MU_CURVE_POINTS; i++) {
        steps[count] = curve->points[i].last_step;
        losses[count] = mu_average_value(curve->points[i].loss);
        count += isfinite(losses[count]) != 0;
    }
    return mu_messages_add(out, &MU_PB(loss_curve, .run = (char *)run, .n_steps = count,
                                       .steps = steps, .n_losses = count, .losses = losses)
                                     .base);
}

void mu_trend_add(mu_trend *trend, const mu_tally *step, mu_time took) {
    size_t at = trend->count++ % MU_RECENT_STEPS;
    trend->steps[at].loss = step->loss;
    trend->steps[at].samples = step->samples;
    trend->steps[at].took = took;
}

double mu_trend_loss(const mu_trend *trend) {
    mu_average all = {0};
    for (size_t i = 0; i < MU_RECENT_STEPS; i++)
        merge(&all, trend->steps[i].loss);
    return mu_average_value(all);
}

double mu_trend_samples_per_second(const mu_trend *trend) {
    double samples = 0;
    mu_time took = 0;
    for (size_t i = 0; i < MU_RECENT_STEPS; i++) {
        samples += (double)trend->steps[i].samples;
        took += trend->steps[i].took;
    }
    return took > 0 ? samples / mu_seconds(took) : 0;
}
