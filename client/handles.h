/* libmuster's public handles, for MU_SCOPED. */
#ifndef MU_CLIENT_HANDLES_H
#define MU_CLIENT_HANDLES_H

#include <muster/collective.h>
#include <muster/trainer.h>

#include "base/memory.h"

MU_DEFINE_DROP(mu_cluster, mu_cluster_close);
MU_DEFINE_DROP(mu_model, mu_model_close);
MU_DEFINE_DROP(mu_communicator, mu_communicator_close);
MU_DEFINE_DROP(mu_trainer, mu_trainer_close);

#endif
