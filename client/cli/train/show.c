/* Runs as text for people. */
#include "client/cli/train/train.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "client/cli/table.h"
#include "rpc/json.h"

static mu_word figure(double value) {
    mu_word word = {""};
    if (isnan(value))
        MU_SET_TEXT(word.text, "-");
    else
        mu_text_append(word.text, sizeof word.text, value >= 1e3 && value < 1e12 ? "%.0f" : "%.4g",
                       value);
    return word;
}

static mu_word span(uint64_t milliseconds) {
    uint64_t seconds = milliseconds / 1000;
    mu_word word = {""};
    if (seconds < 60)
        mu_text_append(word.text, sizeof word.text, "%.1fs", (double)milliseconds / 1e3);
    else if (seconds < 3600)
        mu_text_append(word.text, sizeof word.text, "%" PRIu64 "m%02" PRIu64 "s", seconds / 60,
                       seconds % 60);
    else
        mu_text_append(word.text, sizeof word.text, "%" PRIu64 "h%02" PRIu64 "m", seconds / 3600,
                       seconds / 60 % 60);
    return word;
}

static mu_word state_of(const mu_pb_run *run) {
    return mu_enum_word(&mu_pb_run_state_descriptor, (int)run->state);
}

static mu_word step_of(const mu_pb_run *run) {
    mu_word word = {""};
    mu_text_append(word.text, sizeof word.text, "%" PRIu64, run->step);
    if (run->settings->total_steps)
        mu_text_append(word.text, sizeof word.text, " of %" PRIu64, run->settings->total_steps);
    return word;
}

static mu_word loss_of(const mu_pb_run *run) {
    return figure(run->last_step ? run->last_step->loss : NAN);
}

static mu_run_line report_of(const mu_pb_step_report *report) {
    mu_run_line line = {""};
    mu_text_append(line.text, sizeof line.text, "step %" PRIu64 ": loss %s", report->step,
                   figure(report->loss).text);
    for (size_t i = 0; i < report->n_metrics; i++)
        mu_text_append(line.text, sizeof line.text, ", %s %s", report->metrics[i]->name,
                       figure(report->metrics[i]->value).text);
    mu_text_append(line.text, sizeof line.text, " (%" PRIu64 " samples in %u report%s)",
                   report->samples, report->reports, report->reports == 1 ? "" : "s");
    return line;
}

mu_status mu_run_check(const mu_pb_run *run) {
    return run->settings ? MU_OK
                         : MU_ERROR(MU_INTERNAL, "the coordinator sent a run with no settings");
}

mu_run_line mu_run_summary(const mu_pb_run *run) {
    mu_run_line line = {""};
    mu_text_append(line.text, sizeof line.text,
                   "%s: %s, step %s, loss %s, rate %s, %s samples/s, %u of %u trainers active",
                   run->settings->name, state_of(run).text, step_of(run).text, loss_of(run).text,
                   figure(run->learning_rate).text, figure(run->samples_per_second).text,
                   run->active, run->connected);
    if (*run->awaited)
        mu_text_append(line.text, sizeof line.text, "; waiting for %s", run->awaited);
    if (*run->problem)
        mu_text_append(line.text, sizeof line.text, "; %s", run->problem);
    if (run->last_evaluation)
        mu_text_append(line.text, sizeof line.text, "; evaluated at %s",
                       report_of(run->last_evaluation).text);
    mu_text_clean(line.text);
    return line;
}

static void print_note(const char *name, const char *lead, const char *text) {
    mu_run_line line = {""};
    mu_text_append(line.text, sizeof line.text, "%s: %s%s", name, lead, text);
    mu_text_clean(line.text);
    if (*text)
        puts(line.text);
}

static mu_status add_run(mu_strings *table, const mu_pb_run *run) {
    MU_TRY(mu_run_check(run));
    return mu_strings_format(
        table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%u of %u", run->settings->name, state_of(run).text,
        mu_enum_word(&mu_pb_optimizer_descriptor, (int)run->settings->optimizer).text,
        step_of(run).text, loss_of(run).text, figure(run->learning_rate).text,
        figure(run->samples_per_second).text, run->active, run->connected);
}

mu_status mu_print_runs(mu_pb_run *const *runs, size_t count) {
    if (count == 0) {
        puts("There is no run. See 'muster train create --help'.");
        return MU_OK;
    }
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table, "RUN\tSTATE\tOPTIMIZER\tSTEP\tLOSS\tRATE\tSAMPLES/S\tACTIVE"));
    for (size_t i = 0; i < count; i++)
        MU_TRY(add_run(&table, runs[i]));
    mu_table_print(&table);
    for (size_t i = 0; i < count; i++) {
        print_note(runs[i]->settings->name, "waiting for ", runs[i]->awaited);
        print_note(runs[i]->settings->name, "", runs[i]->problem);
    }
    return MU_OK;
}

static mu_status add_fact(mu_strings *table, const char *label, const char *text) {
    return *text ? mu_strings_format(table, "%s\t%s", label, text) : MU_OK;
}

static mu_status add_plan(mu_strings *table, const mu_pb_run *run) {
    const mu_pb_run_settings *settings = run->settings;
    MU_TRY(add_fact(table, "Run", settings->name));
    MU_TRY(mu_strings_format(
        table, "Method\t%s on %s, %ssynchronous, compression %s",
        mu_enum_word(&mu_pb_optimizer_descriptor, (int)settings->optimizer).text,
        settings->deltas ? "deltas" : "gradients", settings->asynchronous ? "a" : "",
        mu_enum_word(&mu_pb_compression_descriptor, (int)settings->compression).text));
    if (run->parameters)
        MU_TRY(mu_strings_format(table, "Parameters\t%" PRIu64, run->parameters));
    if (*settings->flower)
        MU_TRY(mu_strings_format(table, "Flower\t%s%s", settings->flower,
                                 settings->plaintext ? " (plaintext)" : ""));
    return MU_OK;
}

static mu_status add_progress(mu_strings *table, const mu_pb_run *run) {
    MU_TRY(add_fact(table, "State", state_of(run).text));
    MU_TRY(add_fact(table, "Waiting for", run->awaited));
    MU_TRY(add_fact(table, "Problem", run->problem));
    MU_TRY(add_fact(table, "Step", step_of(run).text));
    MU_TRY(add_fact(table, "Learning rate", figure(run->learning_rate).text));
    if (run->last_step) {
        MU_TRY(add_fact(table, "Training", report_of(run->last_step).text));
        MU_TRY(add_fact(table, "Average loss", figure(run->average_loss).text));
    }
    if (run->last_evaluation)
        MU_TRY(add_fact(table, "Evaluation", report_of(run->last_evaluation).text));
    MU_TRY(mu_strings_format(table, "Samples\t%" PRIu64 ", at %s a second", run->total_samples,
                             figure(run->samples_per_second).text));
    MU_TRY(add_fact(table, "Checkpoint", run->last_checkpoint));
    return mu_strings_format(table, "Trainers\t%u connected, %u active", run->connected,
                             run->active);
}

static mu_status add_trainer(mu_strings *table, const mu_pb_trainer_info *trainer) {
    return mu_strings_format(
        table,
        "%" PRIu64 "\t%s\t%s\t%u\t%u x %u\t%" PRIu64 "\t%" PRIu64 "\t%s\t%s\t%s ago\t%s\t%s\t%s",
        trainer->id, trainer->name,
        mu_enum_word(&mu_pb_trainer_state_descriptor, (int)trainer->state).text, trainer->shard,
        trainer->batch_size, trainer->accumulation, trainer->local_step, trainer->pushes,
        figure(trainer->pushes ? trainer->last_loss : NAN).text,
        figure(trainer->samples_per_second).text, span(trainer->silent_ms).text,
        span(trainer->connected_ms).text, mu_format_bytes(trainer->bytes_received).text,
        mu_format_bytes(trainer->bytes_sent).text);
}

static mu_status print_trainers(mu_pb_trainer_info *const *trainers, size_t count) {
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(mu_strings_add(&table,
                          "ID\tTRAINER\tSTATE\tSHARD\tBATCH\tSTEP\tPUSHES\tLOSS\tSAMPLES/S\t"
                          "HEARD\tCONNECTED\tPUSHED\tPULLED"));
    for (size_t i = 0; i < count; i++)
        MU_TRY(add_trainer(&table, trainers[i]));
    putchar('\n');
    mu_table_print(&table);
    for (size_t i = 0; i < count; i++) {
        char lead[64] = "";
        mu_text_append(lead, sizeof lead, "%" PRIu64 " refused; the last: ", trainers[i]->refusals);
        print_note(trainers[i]->name, lead, trainers[i]->last_refusal);
    }
    return MU_OK;
}

mu_status mu_print_run(const mu_pb_run *run) {
    MU_SCOPED(mu_strings_clear) mu_strings table = {0};
    MU_TRY(add_plan(&table, run));
    MU_TRY(add_progress(&table, run));
    mu_table_print(&table);
    return run->n_trainers ? print_trainers(run->trainers, run->n_trainers) : MU_OK;
}
