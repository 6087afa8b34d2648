/* `muster bench kernels`: the expert kernels beside the limits of this machine. */
#ifndef MU_CLI_BENCH_KERNELS_H
#define MU_CLI_BENCH_KERNELS_H

/* `argv[0]` is the word "kernels". Returns the exit status. */
int mu_bench_kernels_main(char **argv);

#endif
