#include "client/cli/bench/bench.h"

int mu_bench_main(char **argv) {
    static const mu_command commands[] = {
        {"kernels", mu_bench_kernels_main,
         "The expert kernels, beside this machine's memory bandwidth and FMA peak"},
        {"exec", mu_bench_exec_main, "One layer's Exec on a running cluster"},
    };
    return mu_command_dispatch("muster bench", "Measures speed.", commands, MU_COUNT(commands),
                               argv);
}
