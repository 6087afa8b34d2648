/* Scripts that go through the states which no single request reaches. */
#ifndef MU_FUZZ_PLOTS_H
#define MU_FUZZ_PLOTS_H

void sow_plots(void);

#endif
