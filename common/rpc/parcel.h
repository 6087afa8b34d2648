/* The message of parcel.proto. */
#ifndef MU_RPC_PARCEL_H
#define MU_RPC_PARCEL_H

#include "base/blob.h"
#include "rpc/method.h"
#include "rpc/unread.h"

#define MU_MAX_PARCEL_BYTES MU_MIB

typedef struct mu_parcel {
    mu_blob *items;    /* of one that is sent, which shares it */
    mu_unread *unread; /* the same of one that was received */
} mu_parcel;

extern const mu_codec mu_parcel_codec;

#endif
