#include "coordinator/watch/metrics.h"

static const mu_metric own_metrics[] = {
    {"resident_bytes", "resident_bytes", .help = "The process's resident memory."},
    {"certificate_expiry_timestamp_seconds", "certificate_expires",
     .help = "When its certificate expires, or 0 if that is not known."},
};

static const mu_metric worker_metrics[] = {
    {"clock_offset_seconds", "clock_offset_ms", "Ahead of the coordinator's.", .unit = 1e-3},
};

static const mu_metric model_metrics[] = {
    {"state", "state", .help = "1 for the state that the model is in."},
    {"bytes", "bytes", .help = "Of its experts, on all workers together."},
    {"replicas", "replicas", .help = "Copies that each expert should have."},
    {"missing_experts", "missing", .help = "Experts with no live copy."},
    {"moving_experts", "moves", .help = "Copies still to be loaded or dropped."},
    {"layer_network_seconds", "timing.network_ns", "A recent layer's mean time on the network.",
     1e-9, "timing.calls"},
    {"layer_queue_seconds", "timing.queue_ns", "A recent layer's mean wait at a worker.", 1e-9,
     "timing.calls"},
    {"layer_compute_seconds", "timing.compute_ns", "A recent layer's mean time computing.", 1e-9,
     "timing.calls"},
};

static const mu_metric job_metrics[] = {
    {"ranks", "settings.world_size", .help = "Its world size."},
    {"calls_total", "calls", .help = "Calls at which every rank has arrived."},
    {"failures_total", "failures", .help = "Runs of the job that have failed."},
    {"received_bytes_total", "bytes_received", .help = "Of tensors, by the coordinator."},
    {"sent_bytes_total", "bytes_sent", .help = "Of tensors, by the coordinator."},
    {"waiting_seconds", "waiting.waited_ms", "The age of its oldest call that lacks a rank.",
     .unit = 1e-3},
};

static const mu_metric run_metrics[] = {
    {"state", "state", .help = "1 for the state that the training run is in."},
    {"step", "step", .help = "Steps made."},
    {"loss", "last_step.loss", .help = "Of the last step."},
    {"evaluation_loss", "last_evaluation.loss", .help = "Of the last evaluation."},
    {"learning_rate", "learning_rate", .help = "Of the next step."},
    {"samples_per_second", "samples_per_second", .help = "Over the last 100 steps."},
    {"active_trainers", "active", .help = "Trainers that rounds wait for."},
};

#define TABLE(metrics) metrics, MU_COUNT(metrics)

mu_status mu_metrics_write_cluster(FILE *out, const mu_pb_status_reply *status) {
    mu_metric_subjects own = {"muster", &status->coordinator, .count = 1};
    mu_metric_subjects workers = {"muster_worker", status->workers, status->n_workers, "worker",
                                  "id"};
    mu_metric_subjects models = {"muster_model", status->models, status->n_models, "model", "name"};
    /* Prometheus keeps the label "job" for itself. */
    mu_metric_subjects jobs = {"muster_job", status->jobs, status->n_jobs, "name", "settings.name"};
    mu_metric_subjects runs = {"muster_run", status->runs, status->n_runs, "run", "settings.name"};
    MU_TRY(mu_metrics_write(out, &own, TABLE(own_metrics)));
    MU_TRY(mu_metrics_write_workers(out, &workers));
    MU_TRY(mu_metrics_write(out, &workers, TABLE(worker_metrics)));
    MU_TRY(mu_metrics_write(out, &models, TABLE(model_metrics)));
    MU_TRY(mu_metrics_write(out, &jobs, TABLE(job_metrics)));
    MU_TRY(mu_metrics_write(out, &runs, TABLE(run_metrics)));
    mu_metrics_write_count(out, "muster_groups", "Worker groups.", status->n_groups);
    mu_metrics_write_count(out, "muster_groups_waiting",
                           "Groups and reservations that wait for room.", status->n_demand);
    return MU_OK;
}
