#include "worker/tasks/warden.h"

#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "client/groups/program.h"
#include "services.h"
#include "worker/tasks/environment.h"
#include "worker/tasks/offer.h"

mu_status mu_warden_open(const mu_run_options *options, const mu_host *host, mu_warden *out) {
    *out = (mu_warden){.options = options, .host = host};
    out->wards = (mu_wards){.engine = host->driver.engine,
                            .keeper = out->keeper.text,
                            .user = mu_text_is_set(options->user) ? options->user : NULL,
                            .log = host->log};
    mu_list_init(&out->wards.all);
    MU_SCOPED(mu_pb_drop) mu_pb_run_offer *offer = NULL;
    if (options->allowed || options->resources.count > 0)
        MU_TRY(mu_run_offer_make(&options->resources, &offer));
    if (!options->allowed)
        return MU_OK;
    MU_TRY(mu_environment_list(options, &out->variables));
    MU_TRY(mu_path_of_programs(&out->keeper));
    MU_TRY(mu_path_format(&out->keeper, "%s/" MU_KEEPER_PROGRAM, out->keeper.text));
    if (access(out->keeper.text, X_OK) != 0)
        return MU_ERRNO(errno, "--allow-run needs %s", out->keeper.text);
    out->offer = MU_TAKE(offer);
    return mu_engine_watcher(out->wards.engine, &out->wards.watcher);
}

static mu_status launch(mu_warden *warden, mu_request *request, const mu_pb_launch *order) {
    MU_TRY(mu_program_check_form(order->program));
    mu_pb_program program = *order->program;
    MU_SCOPED(mu_strings_clear) mu_strings variables = {0};
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *words = NULL;
    MU_SCOPED(mu_free_drop) ProtobufCBinaryData *python = NULL;
    MU_TRY(mu_strings_add_all(&variables, warden->variables.items, warden->variables.count));
    MU_TRY(mu_words_read(program.variables, program.n_variables, &variables));
    MU_TRY(mu_words_lend(variables.items, variables.count, &words));
    program.variables = words;
    program.n_variables = variables.count;
    if (mu_text_is_set(warden->options->python)) {
        MU_TRY(mu_words_lend((char *[]){(char *)warden->options->python}, 1, &python));
        program.interpreters = python;
        program.n_interpreters = 1;
    }
    mu_log_write(&warden->wards.log, MU_LOG_INFO, "%.64s runs a member of group %.64s: %s",
                 order->owner, order->group, mu_program_describe(&program).text);
    mu_ward *ward = NULL;
    MU_TRY(mu_ward_start(&warden->wards, mu_request_opening(request), &program, &ward));
    mu_request_set_call_state(request, ward);
    return MU_OK;
}

static mu_status greet(const mu_warden *warden, mu_request *opening) {
    if (!warden->offer)
        return MU_ERROR(MU_PERMISSION_DENIED, "this worker was not started with --allow-run");
    uint16_t port = 0;
    MU_TRY(mu_address_find_port(&port));
    mu_rpc_worker_run_member_report(
        opening, &MU_PB(member_report, .news_case = MU_PB_MEMBER_REPORT_HAS_READY, .ready = port));
    mu_request_read_on(opening);
    mu_request_dismiss_at_end(opening);
    return MU_OK;
}

/* The call's state is its ward. No order comes once that has answered the opening. */
static mu_status serve_order(void *context, mu_request *request, const mu_pb_member_order *order) {
    mu_warden *warden = context;
    MU_TRY(mu_host_check_serving(warden->host));
    if (!order)
        return greet(warden, request);
    mu_ward *ward = mu_request_call_state(request);
    if (!ward && order->order_case == MU_PB_MEMBER_ORDER_HAS_LAUNCH)
        MU_TRY(launch(warden, request, order->launch));
    else if (ward && order->order_case == MU_PB_MEMBER_ORDER_HAS_INPUT)
        MU_TRY(mu_ward_feed(ward, order->input));
    else if (ward && order->order_case == MU_PB_MEMBER_ORDER_HAS_SIGNAL)
        mu_ward_signal(ward, order->signal);
    else
        return MU_ERROR(MU_INVALID_ARGUMENT, "a member is launched once, before any other order");
    mu_request_dismiss(request);
    return MU_OK;
}

mu_status mu_warden_serve(mu_server *server, const mu_strings *addresses, mu_warden *warden) {
    mu_rpc_worker_run_member_serve(server, serve_order, warden);
    return mu_variables_add_list(&warden->variables, "MUSTER_ADDRESS", addresses);
}

void mu_warden_close(mu_warden *warden, mu_time deadline) {
    if (warden->wards.watcher)
        mu_wards_end(&warden->wards, mu_host_check_serving(warden->host), deadline);
    mu_pb_drop(&warden->offer);
    mu_strings_clear(&warden->variables);
}
