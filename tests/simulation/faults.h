/* What goes wrong. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include <stdbool.h>

/* For the director. Returns once the last fault is over. */
void sim_inflict_faults(void);

bool sim_is_calm(void);

#endif
