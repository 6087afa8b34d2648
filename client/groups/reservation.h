/* What is behind a mu_reservation. */
#ifndef MU_CLIENT_GROUPS_RESERVATION_H
#define MU_CLIENT_GROUPS_RESERVATION_H

#include "client/connection.h"
#include "client/groups/terms.h"
#include "rpc/driver.h"

struct mu_reservation {
    mu_connection connection; /* whose call holds the slots */
    mu_driver driver;         /* answers the coordinator's pings */
    char id[MU_ID_SIZE];
    mu_resources resources;
    mu_status end; /* a failure once the call has ended */
};

#endif
