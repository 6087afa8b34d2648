/* A run's life: from its making to its end. */
#include "coordinator/training/run.h"

#include "base/machine.h"
#include "base/text.h"
#include "coordinator/compat/flower.h"
#include "trust/key.h"

#define DEFAULT_PUSH_MEMORY (256 * MU_MIB)

/* For the last words to Flower's clients. */
#define FAREWELL (2 * MU_SECOND)

enum {
    FLOWER_PORT = 8080
};

mu_status mu_run_allocate(mu_runs *runs, const char *id, const mu_run_settings *settings,
                          mu_run **out) {
    MU_SCOPED(mu_run_drop) mu_run *run = NULL;
    MU_TRY(MU_NEW(run));
    run->runs = runs;
    run->log = &runs->members->log;
    run->holders = 1;
    run->claim = -1;
    run->next_death = MU_NEVER;
    pthread_mutex_init(&run->control, NULL);
    mu_list_init(&run->seats);
    mu_list_init(&run->ballots);
    mu_pb_run_settings message = mu_settings_to_message(settings);
    MU_TRY(MU_PB_CLONE(run->wire_settings, &message));
    run->settings = mu_settings_from_message(run->wire_settings);
    mu_course_init(&run->course, &run->settings, mu_now());
    MU_TRY(mu_path_format(&run->folder, "%s/%s", runs->folder.text, id));
    MU_TRY(settings->checkpoint_dir
               ? mu_path_format(&run->checkpoints, "%s", settings->checkpoint_dir)
               : mu_path_format(&run->checkpoints, "%s/checkpoints", run->folder.text));
    run->room.folder = run->folder.text;
    run->room.last_resort = mu_machine_memory() / 2;
    *out = MU_TAKE(run);
    return MU_OK;
}

mu_run *mu_run_hold(mu_run *run) {
    run->holders++;
    return run;
}

void mu_run_close(mu_run *run) {
    if (!run || --run->holders > 0)
        return;
    mu_crew_clear(&run->course.crew);
    mu_training_state_clear(&run->state);
    mu_layout_clear(&run->layout);
    mu_pb_drop(&run->wire_settings);
    mu_fd_drop(&run->claim);
    pthread_mutex_destroy(&run->control);
    free(run);
}

static void on_timer(mu_timer *timer) {
    mu_run_settle(MU_OWNER(timer, mu_run, timer));
}

void mu_run_poke(mu_run *run) {
    if (run->timer.fire)
        mu_timer_set(run->runs->engine, &run->timer, 0);
}

mu_status mu_run_activate(mu_run *run) {
    mu_engine *engine = run->runs->engine;
    mu_list_append(&run->runs->all, &mu_run_hold(run)->link);
    run->timer.fire = on_timer;
    MU_TRY(mu_runner_create(engine, "muster-intake", &run->intake));
    MU_TRY(mu_runner_create(engine, "muster-step", &run->compute));
    return mu_runner_create(engine, "muster-save", &run->keeper.disk);
}

mu_status mu_run_open_port(mu_run *run) {
    if (!run->settings.flower || run->flower)
        return MU_OK;
    mu_server_options options = {.credentials = &run->runs->members->issuer->credentials,
                                 .log = *run->log};
    MU_TRY(mu_address_parse(run->settings.flower, FLOWER_PORT, &options.listen));
    MU_TRY(mu_flower_serve(run->runs->engine, run, options, &run->flower));
    options.listen.port = mu_server_port(run->flower);
    char *settled = NULL;
    MU_TRY(mu_text_format(&settled, "%s", mu_address_format(&options.listen).text));
    free(run->wire_settings->flower);
    run->settings.flower = run->wire_settings->flower = settled;
    mu_log_write(run->log, MU_LOG_WARNING, "run '%s' serves Flower at %s to anyone, %s",
                 run->settings.name, settled,
                 run->settings.plaintext ? "in plaintext" : "with TLS");
    return MU_OK;
}

void mu_run_reopen_port(mu_run *run) {
    run->port_problem = mu_within(mu_run_open_port(run),
                                  "the port for Flower is not open until the run is resumed");
    if (mu_failed(run->port_problem))
        mu_log_write(run->log, MU_LOG_ERROR, "run '%s': %s", run->settings.name,
                     run->port_problem.message);
}

void mu_run_dismiss(mu_run *run, mu_status reason) {
    if (!mu_failed(run->closing))
        run->closing = reason;
    mu_run_poke(run);
}

static bool is_busy(const mu_runner *runner) {
    return runner && mu_runner_backlog(runner) > 0;
}

mu_status mu_run_deactivate(mu_run *run) {
    if (!run->timer.fire)
        return MU_OK;
    if (!run->settled_down || is_busy(run->intake))
        return MU_NOT_YET;
    mu_timer_cancel(&run->timer);
    run->timer.fire = NULL;
    if (run->flower)
        mu_server_close(run->flower, mu_now() + FAREWELL);
    mu_server_drop(&run->flower);
    mu_runner_drop(&run->intake);
    mu_runner_drop(&run->compute);
    mu_runner_drop(&run->keeper.disk);
    mu_stepper_drop(&run->stepper);
    mu_fd_drop(&run->claim);
    return MU_OK;
}

mu_status mu_run_check_fit(const mu_run *run, const mu_layout *layout) {
    uint64_t needed = mu_layout_bytes(layout) +
                      mu_optimizer_moments(&run->settings) * layout->parameters * sizeof(float);
    if (needed > mu_machine_memory())
        return MU_ERROR(MU_RESOURCE_EXHAUSTED,
                        "the model and its optimiser need %s, and the coordinator's machine has %s",
                        mu_format_bytes(needed).text, mu_format_bytes(mu_machine_memory()).text);
    return MU_OK;
}

mu_status mu_layout_copy_for(const mu_run_settings *settings, const mu_layout *layout,
                             mu_layout *out) {
    for (size_t i = 0; i < layout->count; i++) {
        mu_tensor tensor = mu_slot_tensor(&layout->slots[i]);
        tensor.buffer |= mu_is_buffer_name(settings, tensor.name);
        MU_TRY(mu_layout_add(out, &tensor));
    }
    return MU_OK;
}

static mu_status adopt_layout(mu_run *run, mu_layout *layout) {
    MU_TRY(mu_run_check_fit(run, layout));
    run->layout = *layout;
    mu_status status = mu_stepper_create(&run->layout, &run->settings, 0, &run->stepper);
    *(mu_failed(status) ? &run->layout : layout) = (mu_layout){0};
    MU_TRY(status);
    run->room.limit = run->settings.push_memory
                          ? run->settings.push_memory
                          : MU_MAX(DEFAULT_PUSH_MEMORY, 2 * mu_layout_bytes(&run->layout));
    return MU_OK;
}

mu_status mu_run_install(mu_run *run, mu_layout *layout, mu_training_state *state, bool restarted) {
    uint64_t lineage = 0;
    MU_TRY(mu_random_number(&lineage));
    if (!mu_run_layout(run))
        MU_TRY(adopt_layout(run, layout));
    mu_run_drop_queue(run);
    mu_training_state_clear(&run->state);
    run->state = *state;
    *state = (mu_training_state){0};
    if (!restarted && !run->course.started)
        run->state.trainers = 0; /* those were another run's */
    run->samples = run->state.samples;
    run->last_step = run->evaluation = (mu_tally){0};
    run->trend = (mu_trend){0};
    run->curve = (mu_curve){0};
    run->round_began = mu_now();
    run->last_asked = false;
    run->donor = NULL;
    mu_course_begin(&run->course, lineage | 1, run->state.step, run->state.trainers, mu_now());
    mu_run_poke(run);
    return MU_OK;
}

const mu_run_settings *mu_run_get_settings(const mu_run *run) {
    return &run->settings;
}

const mu_layout *mu_run_layout(const mu_run *run) {
    return run->layout.count > 0 ? &run->layout : NULL;
}

mu_runner *mu_run_intake(const mu_run *run) {
    return run->intake;
}
