#include "base/process.h"
#include "client/cli/command.h"

int main(int argc, char **argv) {
    (void)argc;
    static const mu_command commands[] = {
        {"dev", mu_dev_main, "Start a whole cluster on this machine, and run a command in it"},
        {"status", mu_status_main,
         "Show the workers, the models, the jobs, the runs and the groups"},
        {"run", mu_run_main, "Run a command on many workers, as the ranks of a job"},
        {"model", mu_model_main, "Load, list, unload and inspect models"},
        {"llama", mu_llama_main, "Run llama.cpp with a model's experts on the cluster"},
        {"job", mu_job_main, "Create, list and delete jobs for collectives"},
        {"train", mu_train_main, "Create, control and watch training runs"},
        {"xgboost", mu_xgboost_main, "Serve federated XGBoost, with no other set-up"},
        {"token", mu_token_main, "Create, list and revoke tokens"},
        {"login", mu_login_main, "Turn a token into credentials for this user"},
        {"worker", mu_worker_main, "Pause, drain, resume and remove workers"},
        {"member", mu_member_main, "List and remove those who hold a certificate"},
        {"doctor", mu_doctor_main, "Look for the usual troubles, and say how to mend them"},
        {"backup", mu_backup_main, "Copy the coordinator's state to a file"},
        {"restore", mu_restore_main, "Make a coordinator's state folder from such a file"},
        {"bench", mu_bench_main, "Measure this machine's kernels, or a cluster's Exec"},
    };
    mu_process_prepare();
    int exit_status = mu_command_dispatch(
        "muster",
        "Runs Mixture-of-Experts models with their experts spread over machines,\n"
        "collectives for federated clients, training, and commands on many workers.\n"
        "Exit status: 0 done, 1 failed, 2 usage, 3 not allowed, 4 unreachable.",
        commands, MU_COUNT(commands), argv);
    /* Help is output too, and may not have been written. */
    return exit_status ? exit_status : mu_process_conclude("muster", MU_OK);
}
