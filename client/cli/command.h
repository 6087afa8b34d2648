/* The parts that the subcommands of `muster` share, and the subcommands themselves. */
#ifndef MU_CLI_COMMAND_H
#define MU_CLI_COMMAND_H

#include "base/options.h"
#include "client/connection.h"

typedef struct mu_command {
    const char *name;
    int (*main)(char **argv); /* argv[0] is the name; returns the exit status */
    const char *summary;
} mu_command;

/* Runs the one of `commands` that argv[1] names. `name` is what was typed before it. */
int mu_command_dispatch(const char *name, const char *summary, const mu_command *commands,
                        size_t count, char **argv);

/* Parses `line`, with the flags that find a cluster added to it. Returns as mu_options_parse. */
bool mu_command_parse(mu_command_line line, char **argv, mu_connect_options *cluster,
                      int *exit_status);

/* Parses likewise, connects, and calls `act` with `settings`, which the flags point into. `check`
 * may be NULL. It runs before connecting, and its failure is a mistake in usage. */
int mu_command_run(mu_command_line line, char **argv, mu_status (*check)(void *settings),
                   mu_status (*act)(mu_connection *connection, void *settings), void *settings);

/* The same for a command that takes only --json, only a NAME, or only an ID. */
typedef mu_status (*mu_show)(mu_connection *connection, bool json);
typedef mu_status (*mu_act_on)(mu_connection *connection, const char *operand);

int mu_command_show(const char *name, const char *summary, char **argv, mu_show show);
int mu_command_on_name(const char *name, const char *summary, char **argv, mu_act_on act);
int mu_command_on_id(const char *name, const char *summary, char **argv, mu_act_on act);

static inline bool mu_worker_is_serving(const mu_pb_worker_info *worker) {
    return worker->state == MU_PB_WORKER_STATE_ACTIVE ||
           worker->state == MU_PB_WORKER_STATE_PAUSED ||
           worker->state == MU_PB_WORKER_STATE_DRAINING;
}

/* As JSON, to standard output. */
MU_MUST_USE mu_status mu_print_message(const ProtobufCMessage *message);

/* Prints `text` as one word for a shell. */
void mu_print_quoted(FILE *file, const char *text);

#define MU_FLAGS(array) .options = (array), .option_count = MU_COUNT(array)
#define MU_OPERAND(label, variable) \
    .operands = (label), .operand_count = 1, .operand_values = (variable)
#define MU_JSON_OPTION(value) MU_SWITCH_OPTION("json", value, "Print JSON.")

typedef struct mu_revocation {
    const char *id;
    bool force;
} mu_revocation;

#define MU_FORCE_OPTION(revocation)                 \
    MU_SWITCH_OPTION("force", &(revocation)->force, \
                     "Even if no list has this id, as after a restore.")

int mu_backup_main(char **argv);
int mu_bench_main(char **argv);
int mu_dev_main(char **argv);
int mu_doctor_main(char **argv);
int mu_job_main(char **argv);
int mu_llama_main(char **argv);
int mu_login_main(char **argv);
int mu_member_main(char **argv);
int mu_model_main(char **argv);
int mu_restore_main(char **argv);
int mu_run_main(char **argv);
int mu_status_main(char **argv);
int mu_token_main(char **argv);
int mu_train_main(char **argv);
int mu_worker_main(char **argv);
int mu_xgboost_main(char **argv);

/* The tables that `muster status` shares with the `list` commands. */
MU_MUST_USE mu_status mu_print_jobs(mu_pb_job *const *jobs, size_t count);
MU_MUST_USE mu_status mu_print_models(mu_pb_model *const *models, size_t count);
MU_MUST_USE mu_status mu_print_runs(mu_pb_run *const *runs, size_t count);

/* For `muster status`. Prints nothing where groups are not in use. */
MU_MUST_USE mu_status mu_print_groups(const mu_pb_status_reply *status);

#endif
