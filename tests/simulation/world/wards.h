/* The members of groups, in place of real processes. Each runs until it is told to end. */
#ifndef SIM_WORLD_WARDS_H
#define SIM_WORLD_WARDS_H

#include <stddef.h>
#include <stdint.h>

/* The first word of the command of the member with this pid; NULL if there has been none. */
const char *sim_member_command(uint32_t pid);

size_t sim_members_started(const char *command);
size_t sim_members_running(void);

#endif
