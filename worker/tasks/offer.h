/* What a worker has for groups: what it detects, unless its operator declares otherwise. */
#ifndef MU_WORKER_TASKS_OFFER_H
#define MU_WORKER_TASKS_OFFER_H

#include "base/status.h"
#include "base/strings.h"
#include "messages.h"

/* `declared` are NAME=COUNT. mu_pb_drop frees `*out`. */
MU_MUST_USE mu_status mu_run_offer_make(const mu_strings *declared, mu_pb_run_offer **out);

#endif
