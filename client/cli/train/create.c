#include "client/cli/train/train.h"

#include "base/text.h"
#include "client/cli/train/settings.h"
#include "services.h"

typedef struct wish {
    const char *name, *weights;
    bool json;
    mu_run_flags flags;
    mu_pb_run_settings settings; /* what those come to */
} wish;

static void clear_wish(wish *wanted) {
    mu_run_flags_clear(&wanted->flags);
}

/* A port on every interface is also where this command reached the coordinator. */
static mu_address_text flower_address(const mu_connection *connection, const char *served) {
    mu_address port = {0};
    mu_address reached = {0};
    if (!mu_failed(mu_address_parse(served, 0, &port)) && mu_host_is_wildcard(port.host) &&
        !mu_failed(mu_address_parse(mu_channel_address(connection->channel), 0, &reached)))
        MU_SET_TEXT(port.host, reached.host);
    return mu_address_format(&port);
}

static void advise_on_flower(const mu_connection *connection, const mu_pb_run_settings *settings) {
    fprintf(stderr, "Flower's clients dial %s, ",
            flower_address(connection, settings->flower).text);
    if (settings->plaintext)
        fputs("with insecure=True.\n", stderr);
    else if (*connection->folder.text)
        fprintf(stderr, "with root_certificates from %s/" MU_CA_FILE "\n", connection->folder.text);
    else
        fputs("with root_certificates from the " MU_CA_FILE " that 'muster login TOKEN --out DIR' "
              "writes.\n",
              stderr);
    fputs("Warning: anyone who reaches that port can join, read the weights and change them.\n",
          stderr);
}

static void advise(const mu_connection *connection, const mu_pb_run_settings *settings) {
    fputs("\nFor its trainers' token:  muster token create --role client --run ", stderr);
    mu_print_quoted(stderr, settings->name);
    fprintf(stderr, "\nTo follow it:             muster train status --watch %s",
            *settings->name == '-' ? "-- " : "");
    mu_print_quoted(stderr, settings->name);
    fputc('\n', stderr);
    if (*settings->flower)
        advise_on_flower(connection, settings);
}

/* Saves an upload that could only be refused. */
static mu_status check_name_is_free(mu_connection *connection, const char *name) {
    MU_SCOPED(mu_pb_drop) mu_pb_run *run = NULL;
    mu_status found = mu_train_find(connection, name, &run);
    if (!mu_failed(found))
        return MU_ERROR(MU_ALREADY_EXISTS, "there is a run '%s' already", name);
    return found.code == MU_NOT_FOUND ? MU_OK : found;
}

static mu_status make_run(mu_connection *connection, wish *wanted, mu_pb_run **out) {
    MU_SCOPED(mu_free_drop) char *upload = NULL;
    if (wanted->weights) {
        MU_TRY(check_name_is_free(connection, wanted->settings.name));
        MU_TRY(mu_train_upload(connection, wanted->weights, &upload));
    }
    mu_status status = mu_rpc_coordinator_create_run_wait(
        connection->channel,
        &MU_PB(create_run_request, .settings = &wanted->settings, .upload = upload),
        mu_now() + MU_TRAIN_LONG_CALL, out);
    return upload ? mu_within(status, "cannot make a run from %s", wanted->weights) : status;
}

static mu_status read_wish(void *context) {
    wish *wanted = context;
    MU_TRY(mu_name_check(wanted->name));
    wanted->settings = MU_PB(run_settings, .name = (char *)wanted->name);
    return mu_run_flags_read(&wanted->flags, &wanted->settings);
}

static mu_status create(mu_connection *connection, void *context) {
    wish *wanted = context;
    MU_SCOPED(mu_pb_drop) mu_pb_run *run = NULL;
    MU_TRY(make_run(connection, wanted, &run));
    MU_TRY(mu_run_check(run));
    MU_TRY(wanted->json ? mu_print_message(&run->base) : mu_print_runs(&run, 1));
    fflush(stdout);
    advise(connection, run->settings);
    return MU_OK;
}

int mu_train_create_main(char **argv) {
    MU_SCOPED(clear_wish) wish wanted = {0};
    mu_option flags[MU_RUN_FLAGS + 2] = {
        MU_TEXT_OPTION("weights", &wanted.weights, "FILE",
                       "Upload this safetensors file, or a checkpoint folder's, to start from. "
                       "Default: the newest checkpoint in --checkpoint-dir, or else the first "
                       "trainer's weights."),
        [MU_RUN_FLAGS + 1] = MU_JSON_OPTION(&wanted.json),
    };
    mu_run_flags_offer(&wanted.flags, flags + 1);
    mu_command_line line = {
        .name = "muster train create",
        .summary =
            "Makes a training run: the coordinator holds the weights, and trainers pull them "
            "and push gradients or deltas. It is kept across restarts, until it is deleted.",
        MU_OPERAND("NAME", &wanted.name),
        MU_FLAGS(flags),
        /* MUSTER_HEARTBEAT_TIMEOUT is the coordinator's, for workers. */
        .renamed = {"heartbeat-timeout", "run-heartbeat-timeout"},
    };
    return mu_command_run(line, argv, read_wish, create, &wanted);
}
