/* The parts of `muster bench`. */
#ifndef MU_CLI_BENCH_BENCH_H
#define MU_CLI_BENCH_BENCH_H

#include "client/cli/command.h"

int mu_bench_exec_main(char **argv);
int mu_bench_kernels_main(char **argv);

#endif
