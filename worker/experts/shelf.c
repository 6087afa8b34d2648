#include "worker/experts/shelf.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "base/lock.h"
#include "base/text.h"
#include "client/manifest_message.h"

struct mu_shelf {
    pthread_mutex_t lock; /* guards this, and the holdings' experts */
    mu_list holdings;
    uint64_t bytes;
};

struct mu_holding {
    mu_shelf *shelf;
    atomic_size_t references; /* one is the shelf's, while it is there */
    char name[MU_NAME_SIZE];
    mu_checkpoint *checkpoint;
    mu_pb_manifest *manifest_message;

    mu_list link;
    uint64_t bytes;
    mu_expert **experts; /* [layer][index] */
    uint32_t count;
    bool managed;
};

mu_status mu_shelf_create(mu_shelf **out) {
    MU_TRY(MU_NEW(*out));
    pthread_mutex_init(&(*out)->lock, NULL);
    mu_list_init(&(*out)->holdings);
    return MU_OK;
}

void mu_shelf_destroy(mu_shelf *shelf) {
    for (mu_list *link; (link = mu_list_pop(&shelf->holdings));)
        mu_holding_release(MU_OWNER(link, mu_holding, link));
    pthread_mutex_destroy(&shelf->lock);
    free(shelf);
}

uint64_t mu_shelf_bytes(mu_shelf *shelf) {
    MU_LOCKED(&shelf->lock);
    return shelf->bytes;
}

static mu_holding *holding_named(const mu_shelf *shelf, const char *name) {
    MU_LIST_EACH (at, &shelf->holdings)
        if (mu_text_equal(MU_OWNER(at, mu_holding, link)->name, name))
            return MU_OWNER(at, mu_holding, link);
    return NULL;
}

mu_status mu_shelf_find(mu_shelf *shelf, const char *name, mu_holding **out) {
    MU_LOCKED(&shelf->lock);
    const mu_list *all = &shelf->holdings;
    if (!*name && mu_list_is_empty(all))
        return MU_ERROR(MU_NOT_FOUND, "this worker holds no model");
    if (!*name && all->next != all->previous)
        return MU_ERROR(MU_INVALID_ARGUMENT, "this worker holds several models: name one");
    mu_holding *found = *name ? holding_named(shelf, name) : MU_OWNER(all->next, mu_holding, link);
    if (!found)
        return MU_ERROR(MU_NOT_FOUND, "this worker holds no model '%s'", name);
    atomic_fetch_add(&found->references, 1);
    *out = found;
    return MU_OK;
}

uint64_t mu_shelf_remove(mu_shelf *shelf, const char *name, bool only_if_managed) {
    /* Declared first, so that the memory is freed after the lock is released. */
    MU_SCOPED(mu_holding_drop) mu_holding *holding = NULL;
    MU_LOCKED(&shelf->lock);
    mu_holding *found = holding_named(shelf, name);
    if (!found || (only_if_managed && !found->managed))
        return 0;
    holding = found;
    mu_list_remove(&holding->link);
    shelf->bytes -= holding->bytes;
    return holding->bytes;
}

static size_t place_count(const mu_manifest *manifest) {
    return (size_t)manifest->layers * manifest->experts;
}

static mu_expert **layer_of(const mu_holding *holding, uint32_t layer) {
    return holding->experts + (size_t)layer * mu_holding_manifest(holding)->experts;
}

mu_status mu_holding_create(mu_shelf *shelf, const char *name, mu_checkpoint *checkpoint,
                            mu_holding **out) {
    const mu_manifest *manifest = mu_checkpoint_manifest(checkpoint);
    MU_SCOPED(mu_pb_drop) mu_pb_manifest *message = NULL;
    MU_SCOPED(mu_free_drop) mu_expert **experts = NULL;
    MU_TRY(mu_manifest_to_message(manifest, &message));
    MU_TRY(MU_NEW_ARRAY(experts, place_count(manifest)));
    MU_TRY(MU_NEW(*out));
    **out = (mu_holding){.shelf = shelf,
                         .references = 1,
                         .checkpoint = checkpoint,
                         .manifest_message = MU_TAKE(message),
                         .experts = MU_TAKE(experts)};
    MU_SET_TEXT((*out)->name, name);
    return MU_OK;
}

void mu_holding_release(mu_holding *holding) {
    if (atomic_fetch_sub(&holding->references, 1) > 1)
        return;
    for (size_t i = 0; i < place_count(mu_holding_manifest(holding)); i++)
        mu_expert_drop(&holding->experts[i]);
    free(holding->experts);
    mu_pb_drop(&holding->manifest_message);
    mu_checkpoint_close(holding->checkpoint);
    free(holding);
}

const char *mu_holding_name(const mu_holding *holding) {
    return holding->name;
}

const mu_checkpoint *mu_holding_checkpoint(const mu_holding *holding) {
    return holding->checkpoint;
}

const mu_manifest *mu_holding_manifest(const mu_holding *holding) {
    return mu_checkpoint_manifest(holding->checkpoint);
}

uint64_t mu_shelved_bytes(const mu_manifest *manifest, const mu_shelved_expert *experts,
                          size_t count) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += mu_layer_expert_bytes(manifest, experts[i].layer);
    return bytes;
}

void mu_holding_add(mu_holding *holding, mu_shelved_expert *experts, size_t count, bool managed) {
    mu_shelf *shelf = holding->shelf;
    MU_LOCKED(&shelf->lock);
    for (size_t i = 0; i < count; i++)
        layer_of(holding, experts[i].layer)[experts[i].index] = MU_TAKE(experts[i].expert);
    holding->count += (uint32_t)count;
    holding->managed |= managed;
    uint64_t bytes = mu_shelved_bytes(mu_holding_manifest(holding), experts, count);
    holding->bytes += bytes;
    shelf->bytes += bytes;
    if (!mu_list_is_linked(&holding->link)) {
        atomic_fetch_add(&holding->references, 1);
        mu_list_append(&shelf->holdings, &holding->link);
    }
}

mu_status mu_holding_pick(mu_holding *holding, uint32_t layer, const uint32_t *indices,
                          size_t count, const mu_expert **out) {
    MU_LOCKED(&holding->shelf->lock);
    mu_expert *const *held = layer_of(holding, layer);
    for (size_t i = 0; i < count; i++)
        if (!(out[i] = held[indices[i]]))
            return MU_ERROR(MU_NOT_FOUND, "layer %u expert %u: this worker does not hold it", layer,
                            indices[i]);
    return MU_OK;
}

static mu_pb_held_model description_of(mu_holding *holding) {
    return MU_PB(held_model, .name = holding->name, .manifest = holding->manifest_message,
                 .expert_count = holding->count, .bytes = holding->bytes,
                 .managed = holding->managed);
}

mu_status mu_holding_describe(mu_holding *holding, mu_pb_held_model **out) {
    MU_LOCKED(&holding->shelf->lock);
    mu_pb_held_model description = description_of(holding);
    return MU_PB_CLONE(*out, &description);
}

mu_status mu_shelf_describe(mu_shelf *shelf, const mu_identity *viewer, mu_messages *out) {
    MU_LOCKED(&shelf->lock);
    MU_LIST_EACH (at, &shelf->holdings) {
        mu_pb_held_model description = description_of(MU_OWNER(at, mu_holding, link));
        if (!viewer || !mu_failed(mu_identity_check_model(viewer, description.name)))
            MU_TRY(mu_messages_add(out, &description.base));
    }
    return MU_OK;
}
