#include <math.h>

#include "coordinator/training/step.h"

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
