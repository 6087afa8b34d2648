#include "coordinator/training/optimizer.h"

#include <float.h>
#include <math.h>

/* What torch.nn.utils.clip_grad_norm_ adds to a norm. */
#define NORM_EPSILON 1e-6

static const mu_optimizer_info optimizers[] = {
    [MU_ADAMW] = {"adamw", true, {"exp_avg", "exp_avg_sq"}, false, 1e-3, 0.999, 1e-8, 0},
    [MU_SGD] = {"sgd", false, {"momentum_buffer"}, false, 1e-2, 0.999, 1e-8, 0.9},
    [MU_FEDAVG] = {"fedavg", false, {"momentum_buffer"}, true, 1, 0.999, 1e-8, 0},
    [MU_FEDADAM] = {"fedadam", true, {"exp_avg", "exp_avg_sq"}, true, 1e-2, 0.99, 1e-3, 0},
};

const mu_optimizer_info *mu_optimizer_lookup(mu_optimizer optimizer) {
    return optimizer > 0 && (size_t)optimizer < MU_COUNT(optimizers) ? &optimizers[optimizer]
                                                                     : NULL;
}

mu_update_rule mu_optimizer_rule(const mu_run_settings *settings) {
    if (optimizers[settings->optimizer].adaptive)
        return MU_UPDATE_ADAMW;
    return settings->momentum > 0 ? MU_UPDATE_NESTEROV : MU_UPDATE_SGD;
}

size_t mu_optimizer_moments(const mu_run_settings *settings) {
    static const size_t moments[MU_UPDATE_RULES] = {
        [MU_UPDATE_NESTEROV] = 1, [MU_UPDATE_ADAMW] = 2};
    return moments[mu_optimizer_rule(settings)];
}

double mu_schedule_rate(const mu_run_settings *settings, uint64_t step) {
    uint64_t warmup = settings->warmup_steps;
    if (step < warmup)
        return settings->learning_rate * ((double)(step + 1) / (double)warmup);
    if (settings->total_steps <= warmup)
        return settings->learning_rate;
    uint64_t length = settings->total_steps - warmup;
    double progress = (double)MU_MIN(step - warmup, length) / (double)length;
    double fallen = (1 - cos(M_PI * progress)) / 2;
    return settings->learning_rate - (settings->learning_rate - settings->lr_min) * fallen;
}

static mu_factors adamw_factors(const mu_run_settings *settings, uint64_t step, double rate) {
    double steps = (double)step + 1;
    return (mu_factors){
        .rate = (float)(rate / (1 - pow(settings->beta1, steps))),
        .decay = (float)(1 - rate * settings->weight_decay),
        .keep = {(float)settings->beta1, (float)settings->beta2},
        .take = {(float)(1 - settings->beta1), (float)(1 - settings->beta2)},
        .unbias = (float)(1 / sqrt(1 - pow(settings->beta2, steps))),
        /* One that rounded to zero would have a gradient of zero divided by zero. */
        .epsilon = (float)fmax(settings->epsilon, FLT_MIN),
    };
}

static mu_factors sgd_factors(const mu_run_settings *settings, double rate) {
    return (mu_factors){.rate = (float)rate,
                        .decay = (float)settings->weight_decay,
                        .keep = {(float)settings->momentum}};
}

mu_factors mu_optimizer_factors(const mu_run_settings *settings, uint64_t step, double norm) {
    double rate = mu_schedule_rate(settings, step);
    mu_factors factors = mu_optimizer_rule(settings) == MU_UPDATE_ADAMW
                             ? adamw_factors(settings, step, rate)
                             : sgd_factors(settings, rate);
    double clip = settings->clip_norm > 0 ? settings->clip_norm / (norm + NORM_EPSILON) : 1;
    factors.scale = (float)(settings->deltas ? -fmin(clip, 1) : fmin(clip, 1));
    return factors;
}
