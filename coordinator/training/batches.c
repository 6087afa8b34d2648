/* How much each trainer computes for a push, so that all finish a round together. */
#include <math.h>

#include "coordinator/training/crew.h"

/* `batch_size` is for a machine with this much. Machines have a little less than their nominal
 * size, which rounding the ratio to a power of two absorbs. */
#define USUAL_MEMORY (8.0 * (double)MU_GIB)
#define MOST_DOUBLINGS 2

/* A guess, which holds only until a trainer's speed has been measured. */
#define CORES_PER_ACCELERATOR 32

/* A trainer may take this share of the slowest one's time longer than that one. */
#define SLACK 0.25

static uint32_t choose_batch_size(const mu_run_settings *settings,
                                  const mu_pb_trainer_profile *profile) {
    uint64_t memory = profile->accelerator_memory_bytes ? profile->accelerator_memory_bytes
                                                        : profile->memory_bytes;
    double doublings = memory ? round(log2((double)memory / USUAL_MEMORY)) : 0;
    double size =
        ldexp(settings->batch_size, (int)fmax(-MOST_DOUBLINGS, fmin(doublings, MOST_DOUBLINGS)));
    uint32_t most = profile->max_batch_size ? profile->max_batch_size : UINT32_MAX;
    return (uint32_t)fmax(1, fmin(size, most));
}

static double power_of(const mu_trainer_entry *trainer) {
    return fmax(1, trainer->profile.cores +
                       (double)trainer->profile.accelerators * CORES_PER_ACCELERATOR);
}

/* Samples a second for each core, among the trainers that have been measured. */
static double usual_speed(const mu_crew *crew) {
    double speed = 0;
    double power = 0;
    for (size_t i = 0; i < crew->count; i++) {
        if (crew->trainers[i]->samples_per_second > 0) {
            speed += crew->trainers[i]->samples_per_second;
            power += power_of(crew->trainers[i]);
        }
    }
    return power > 0 ? speed / power : 1;
}

static double seconds_per_batch(const mu_trainer_entry *trainer, double usual) {
    double measured = trainer->samples_per_second;
    return trainer->batch_size / (measured > 0 ? measured : usual * power_of(trainer));
}

void mu_crew_plan_batches(mu_crew *crew) {
    const mu_run_settings *settings = crew->settings;
    double usual = usual_speed(crew);
    double slowest = 0;
    for (size_t i = 0; i < crew->count; i++) {
        mu_trainer_entry *trainer = crew->trainers[i];
        trainer->batch_size = settings->fixed_batch
                                  ? settings->batch_size
                                  : choose_batch_size(settings, &trainer->profile);
        if (mu_trainer_is_connected(trainer) && !trainer->paused)
            slowest = fmax(slowest, seconds_per_batch(trainer, usual));
    }
    uint32_t most = settings->fixed_batch ? 1 : settings->max_accumulation;
    for (size_t i = 0; i < crew->count; i++) {
        mu_trainer_entry *trainer = crew->trainers[i];
        double batches = slowest * (1 + SLACK) / seconds_per_batch(trainer, usual);
        if (mu_trainer_is_connected(trainer))
            trainer->accumulation = (uint32_t)fmax(1, fmin(batches, most));
    }
}
