/* What every input finds in the cluster: the model "a" on the worker, the spread job "a" of two
 * ranks with a port for XGBoost, the run "a", and the run "b" with a port for Flower and no
 * weights. */
#ifndef MU_FUZZ_FIXTURES_H
#define MU_FUZZ_FIXTURES_H

#include "services.h"
#include "support/fuzz.h"

/* In the one tensor of run "a", which is called "a" too. */
enum {
    RUN_VALUES = 4
};

/* Makes again whatever the last input has changed, and deletes what it has added. Now and then, and
 * whenever that will not do, it starts a new cluster. The status lasts until the next call. */
const mu_pb_status_reply *restore_fixtures(void);

#endif
