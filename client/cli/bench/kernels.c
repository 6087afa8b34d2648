/* `muster bench kernels`: the expert kernels beside the limits of this machine. */
#include "client/cli/bench/bench.h"

#include <math.h>
#include <string.h>

#include "base/machine.h"
#include "base/process.h"
#include "base/stats.h"
#include "base/text.h"
#include "client/cli/bench/layers.h"
#include "client/cli/bench/limits.h"
#include "kernels/dispatch.h"
#include "rpc/json.h"

#define PROGRAM "muster bench kernels"

enum {
    MOST_SAMPLES = 1000
};

typedef struct settings {
    uint64_t threads;
    uint64_t bytes;
    uint64_t samples;
    const char *isa;
    bool json;
} settings;

typedef struct model {
    const char *name;
    uint32_t hidden;
    uint32_t inner;
} model;

static const model models[] = {
    {"granite-3.1-1b-a400m", 1024, 512},
    {"qwen3-30b-a3b", 2048, 768},
};

typedef struct measure {
    const char *name;
    mu_batch_plan plan;
    size_t batches; /* in a sample */
    double (*limit)(const mu_limits *limits, size_t way);
    size_t ways;
    const char *unit;
    double target; /* as a share of the limit */
} measure;

static const measure measures[] = {
    {"decode", {.rows = 1, .experts = 8, .top = 8}, 16, mu_limits_read, MU_READ_WAYS, "GB/s", 0.85},
    {"prefill",
     {.rows = 256, .experts = 32, .top = 8},
     1,
     mu_limits_multiply_add,
     1,
     "GFLOPS",
     0.75},
};

/* One set of kernels under test. */
typedef struct bench {
    const settings *settings;
    mu_compute *compute;
    const mu_probes *probes;
    json_t *results;
} bench;

/* Medians of the samples. */
typedef struct result {
    double rate;
    double limit;
    double share;
} result;

/* Leaves the samples in their order, which pairs them with others. */
static double median(const double *samples, size_t count) {
    double sorted[MOST_SAMPLES];
    return mu_quantile(memcpy(sorted, samples, count * sizeof *samples), count, 0.5);
}

/* Compares the kernels with the way of finding the limit that leaves them the smallest share. */
static result summarise(const double *rates, double limits[][MOST_SAMPLES], size_t ways,
                        size_t count) {
    result worst = {.share = INFINITY};
    for (size_t way = 0; way < ways; way++) {
        double shares[MOST_SAMPLES];
        for (size_t i = 0; i < count; i++)
            shares[i] = rates[i] / limits[way][i];
        if (median(shares, count) < worst.share)
            worst =
                (result){median(rates, count), median(limits[way], count), median(shares, count)};
    }
    return worst;
}

/* Samples of the kernels and of the limit take turns, so that noise hits both. */
static mu_status sample(const bench *self, const model *subject, const measure *kind,
                        mu_layers *layers, result *out) {
    /* A pair uses each weight once, and a weight is both two bytes and two operations. */
    double pair_work = 2.0 * MU_PROJECTIONS * subject->hidden * subject->inner;
    mu_limits machine = {self->probes, mu_compute_pool(self->compute), layers};
    double rates[MOST_SAMPLES];
    double limits[MU_READ_WAYS][MOST_SAMPLES];
    for (size_t i = 0; i < self->settings->samples; i++) {
        for (size_t way = 0; way < kind->ways; way++)
            limits[way][i] = kind->limit(&machine, way) / 1e9;
        double pairs = 0;
        MU_TRY(mu_layers_run(layers, kind->plan, kind->batches, &pairs));
        rates[i] = pairs * pair_work / 1e9;
    }
    *out = summarise(rates, limits, kind->ways, self->settings->samples);
    return MU_OK;
}

static mu_status report(const bench *self, const model *subject, const measure *kind, result got) {
    const char *isa = mu_compute_isa(self->compute);
    if (!self->settings->json) {
        printf("%-8s %-21s %-8s %8.1f %8.1f %-7s %5.1f%% %5.0f%%\n", isa, subject->name, kind->name,
               got.rate, got.limit, kind->unit, 100 * got.share, 100 * kind->target);
        fflush(stdout);
        return MU_OK;
    }
    json_t *row = json_pack("{ss ss si si ss ss sf sf sf sf}", "isa", isa, "model", subject->name,
                            "hidden", (int)subject->hidden, "inner", (int)subject->inner, "measure",
                            kind->name, "unit", kind->unit, "rate", got.rate, "limit", got.limit,
                            "share", got.share, "target", kind->target);
    return mu_allocated(json_array_append_new(self->results, row) == 0 ? self->results : NULL);
}

static mu_status bench_model(const bench *self, const model *subject) {
    MU_SCOPED(mu_layers_drop) mu_layers *layers = NULL;
    MU_TRY(mu_layers_create(self->compute, subject->hidden, subject->inner, self->settings->bytes,
                            &layers));
    for (size_t i = 0; i < MU_COUNT(measures); i++) {
        result got;
        MU_TRY(sample(self, subject, &measures[i], layers, &got));
        MU_TRY(report(self, subject, &measures[i], got));
    }
    return MU_OK;
}

static mu_status bench_kernels(const settings *given, const mu_kernels *kernels, json_t *results) {
    MU_SCOPED(mu_compute_drop) mu_compute *compute = NULL;
    MU_TRY(mu_compute_create_for(kernels->isa, (uint32_t)given->threads, &compute));
    bench self = {given, compute, &kernels->probes, results};
    for (size_t i = 0; i < MU_COUNT(models); i++)
        MU_TRY(bench_model(&self, &models[i]));
    return MU_OK;
}

static mu_status bench_each_set(const settings *given, json_t *results) {
    MU_SCOPED(mu_strings_clear) mu_strings isas = {0};
    MU_TRY(mu_text_is_set(given->isa) ? mu_strings_add(&isas, given->isa)
                                      : mu_compute_list_isas(&isas));
    for (size_t i = 0; i < isas.count; i++) {
        mu_kernels kernels;
        MU_TRY(mu_kernels_choose(isas.items[i], &kernels));
        if (kernels.probes.read)
            MU_TRY(bench_kernels(given, &kernels, results));
    }
    return MU_OK;
}

/* Finds what would stop the run, before anything is printed. */
static mu_status check(const settings *given) {
    mu_kernels kernels;
    MU_TRY(mu_kernels_choose(given->isa, &kernels));
    if (!kernels.probes.read)
        return MU_ERROR(
            MU_FAILED_PRECONDITION,
            "the %s kernels cannot measure this machine's limits: that needs a SIMD set",
            kernels.isa);
    if (given->bytes > mu_machine_memory())
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "--weights is %s, and this machine has %s of memory",
                        mu_format_bytes(given->bytes).text,
                        mu_format_bytes(mu_machine_memory()).text);
    return MU_OK;
}

static mu_status run_as_table(const settings *given) {
    printf("bf16 experts: %s; threads: %u; samples: %u\n", mu_format_bytes(given->bytes).text,
           (unsigned)given->threads, (unsigned)given->samples);
    printf("%-8s %-21s %-8s %8s %8s %-7s %6s %6s\n", "kernels", "shape", "measure", "rate", "limit",
           "unit", "share", "target");
    return bench_each_set(given, NULL);
}

static mu_status run_as_json(const settings *given) {
    MU_SCOPED(json_t_drop)
    json_t *document =
        json_pack("{sI sI sI s[]}", "threads", (json_int_t)given->threads, "weight_bytes",
                  (json_int_t)given->bytes, "samples", (json_int_t)given->samples, "results");
    MU_TRY(mu_allocated(document));
    MU_TRY(bench_each_set(given, json_object_get(document, "results")));
    return mu_json_print(MU_TAKE(document));
}

static mu_status run(const settings *given) {
    MU_TRY(check(given));
    return given->json ? run_as_json(given) : run_as_table(given);
}

int mu_bench_kernels_main(char **argv) {
    settings given = {.threads = mu_machine_cores(), .bytes = MU_GIB, .samples = 41};
    const mu_option flags[] = {
        {"threads", MU_OPTION_COUNT, &given.threads, "N",
         "Threads for the kernels and the limits alike. Default: every core.", 1, 1024},
        {"weights", MU_OPTION_BYTES, &given.bytes, "SIZE",
         "Bytes of experts to use in rotation: keep it far above the CPU's caches. Default: 1G.",
         512 * MU_MIB, 1024 * MU_GIB},
        {"samples", MU_OPTION_COUNT, &given.samples, "N",
         "Samples of each figure, of which the median is shown. Default: 41.", 1, MOST_SAMPLES},
        MU_TEXT_OPTION(
            "isa", &given.isa, "NAME",
            "One set of kernels, such as avx2. Default: each SIMD set that this CPU has."),
        MU_JSON_OPTION(&given.json),
    };
    const mu_command_line line = {
        .name = PROGRAM,
        .summary =
            "Times the expert kernels beside this machine's limits, on random bf16 weights. "
            "Decode (one row to 8 experts) is compared with the speed of reading memory, and "
            "prefill (64 rows an expert) with the peak of f32 multiply-adds, which bf16 "
            "instructions can exceed. Needs no cluster.",
        MU_FLAGS(flags),
    };
    int exit_status = 0;
    if (!mu_options_parse(&line, argv, &exit_status))
        return exit_status;
    return mu_process_conclude(PROGRAM, run(&given));
}
