/* libmuster's public handles, for MU_SCOPED. */
#ifndef MU_CLIENT_HANDLES_H
#define MU_CLIENT_HANDLES_H

#include <muster/collective.h>
#include <muster/group.h>
#include <muster/message.h>
#include <muster/trainer.h>

#include "base/memory.h"

MU_DEFINE_DROP(mu_group, mu_group_destroy);
MU_DEFINE_DROP(mu_reservation, mu_reservation_release);
MU_DEFINE_DROP(mu_cluster, mu_cluster_close);
MU_DEFINE_DROP(mu_model, mu_model_close);
MU_DEFINE_DROP(mu_communicator, mu_communicator_close);
MU_DEFINE_DROP(mu_trainer, mu_trainer_close);

#endif
