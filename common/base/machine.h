/* What this process may use of its machine. */
#ifndef MU_BASE_MACHINE_H
#define MU_BASE_MACHINE_H

#include <stdint.h>

/* The CPUs that affinity and the control group's quota allow: at least 1. */
uint32_t mu_machine_cores(void);

/* Physical memory, or the control group's limit if that is lower. */
uint64_t mu_machine_memory(void);

/* This process's resident memory, or 0 if the system does not say. */
uint64_t mu_machine_resident_bytes(void);

typedef struct mu_host_name {
    char text[256];
} mu_host_name;

mu_host_name mu_machine_name(void);

#endif
