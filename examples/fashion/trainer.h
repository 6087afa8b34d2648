#ifndef FASHION_TRAINER_H
#define FASHION_TRAINER_H

#include <muster/status.h>

#include "dataset.h"

/* Trains in the run that MUSTER_TOKEN is for, until it is finished. */
mu_status train(const dataset *data);

#endif
