/* test-c-site is to libmuster what python_site.py is to the package. terms.py explains the numbers.
 */
#ifndef MU_TESTS_CHAOS_SITE_H
#define MU_TESTS_CHAOS_SITE_H

#include "base/clock.h"
#include "base/status.h"
#include "client/handles.h"

enum {
    SITES = 4,
    TIMEOUT = 3,
    PATIENCE = 30,
    LONGEST_PAUSE_MS = 300,
    TURNS = 40,

    LAYERS = 2,
    EXPERTS = 8,
    HIDDEN = 64,
    ROWS = 16,
    PARAMETERS = 5000,
    LARGEST_SIZE = 300000,
};

/* Makes one job's calls, on a thread of its own. */
typedef struct caller {
    const char *job;
    /* Ends at its first failure. */
    mu_status (*work)(struct caller *self, mu_cluster *cluster);
    const char *folder;
    uint32_t rank;
    int journal;
    mu_time started, ended; /* the latest call */
    mu_code last_code;
    unsigned short dice[3];
} caller;

/* Makes a call, and writes how it went in the journal. */
#define CALL(self, name, call) ((self)->started = mu_now(), note((self), (name), (call)))

mu_status note(caller *self, const char *call, mu_status outcome);
void check(caller *self, bool right, const char *what, uint64_t number);
uint32_t roll(caller *self, uint32_t sides);
void take_pause(caller *self);

mu_status call_experts(caller *self, mu_cluster *cluster);
mu_status call_collectives(caller *self, mu_cluster *cluster);
mu_status pass_messages(caller *self, mu_cluster *cluster);
mu_status train(caller *self, mu_cluster *cluster);
mu_status run_group(caller *self, mu_cluster *cluster);

#endif
