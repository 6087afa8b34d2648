/* One trainer: pull, compute, push. */
#include "trainer.h"

#include <string.h>

#include <muster/trainer.h>

#include "mlp.h"

static mlp model, gradient;

/* The samples depend on the step and the shard alone, so a run that is resumed draws the same. */
static mu_status work(mu_trainer *trainer, const mu_assignment *task, const dataset *data) {
    uint64_t seed = task->step << 32 | task->turn << 16 | task->shard;
    mu_trainer_report report = {.size = sizeof report,
                                .samples = (uint64_t)task->batch_size * task->accumulation};
    float share = 1 / (float)report.samples;
    memset(&gradient, 0, sizeof gradient);
    for (uint64_t i = 0; i < report.samples; i++) {
        size_t drawn = next_random(&seed) % data->count;
        size_t own = (drawn - drawn % task->shards + task->shard) % data->count;
        report.loss += share * mlp_learn(&model, data, own, share, &gradient);
    }
    const void *gradients[MLP_TENSORS] = {gradient.hidden_weight, gradient.hidden_bias,
                                          gradient.output_weight, gradient.output_bias};
    return mu_trainer_push(trainer, gradients, &report, NULL);
}

mu_status train(const dataset *data) {
    mu_tensor tensors[MLP_TENSORS];
    mu_cluster *cluster = NULL;
    mu_trainer *trainer = NULL;
    mu_assignment task = {.size = sizeof task};
    mlp_describe(&model, tensors);
    mu_status status = mu_connect(NULL, &cluster);
    if (status.code == MU_SUCCESS)
        status = mu_trainer_open(cluster, NULL, NULL, tensors, MLP_TENSORS, &trainer);
    while (status.code == MU_SUCCESS && !task.finished) {
        status = mu_trainer_pull(trainer, &task);
        if (status.code == MU_SUCCESS && !task.finished)
            status = work(trainer, &task, data);
    }
    mu_trainer_close(trainer);
    mu_cluster_close(cluster);
    return status;
}
