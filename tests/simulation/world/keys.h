/* One set of keys for every seed. Certificates are real, and the gate checks them; but OpenSSL
 * takes longer to make or parse one than a seed takes to do all else, so each is made and parsed
 * once. */
#ifndef SIM_WORLD_KEYS_H
#define SIM_WORLD_KEYS_H

/* Before the first seed. */
void sim_keys_prepare(const char *folder);

#endif
