/* Which workers hold each expert of a model. */
#ifndef MU_CLIENT_ROUTES_H
#define MU_CLIENT_ROUTES_H

#include "base/memory.h"
#include "messages.h"
#include "tensor/manifest.h"

enum {
    MU_MAX_REPLICAS = 16
};

/* Read the fields freely. All of a share but its assignments may be changed in place. */
typedef struct mu_routes {
    mu_pb_model *model;
    mu_manifest manifest;
    uint32_t *holders; /* [layer][expert][replica]: a share's index plus one, or 0 */
} mu_routes;

/* Copies `model`, after checking it. */
MU_MUST_USE mu_status mu_routes_create(const mu_pb_model *model, mu_routes **out);
void mu_routes_destroy(mu_routes *routes);
MU_DEFINE_DROP(mu_routes, mu_routes_destroy);

/* Routes with one live share of every expert, at `address`, which has no worker's id: the
 * coordinator. */
MU_MUST_USE mu_status mu_routes_create_relayed(const mu_pb_model *model, const char *address,
                                               mu_routes **out);

/* Replaces a string in a share of `routes`, such as its address. */
MU_MUST_USE mu_status mu_share_set_text(char **field, const char *text);

/* Finds a live share with an expert that exists. The choice depends only on which shares are live,
 * so the same call is summed in the same order. */
bool mu_routes_find(const mu_routes *routes, uint32_t layer, uint32_t expert, uint32_t *share);

/* The failure for an expert that was not found. */
mu_status mu_routes_missing(const mu_routes *routes, uint32_t layer, uint32_t expert);

#endif
