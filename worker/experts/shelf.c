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
    uint64_t last_serial;
};

struct mu_holding {
    mu_shelf *shelf;
    atomic_size_t references; /* one is the shelf's, while it is there */
    char name[MU_NAME_SIZE];
    uint64_t serial;
    mu_checkpoint *checkpoint;
    mu_manifest manifest;
    uint64_t expert_bytes[MU_MAX_LAYERS];
    mu_pb_manifest *manifest_message;

    mu_list link;
    uint64_t bytes;
    mu_expert **experts; /* [layer][index] */
    uint32_t *hits;      /* likewise */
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

static size_t place_of(const mu_holding *holding, uint32_t layer, uint32_t index) {
    return (size_t)layer * holding->manifest.experts + index;
}

mu_status mu_holding_create(mu_shelf *shelf, const char *name, const mu_manifest *manifest,
                            mu_checkpoint *checkpoint, mu_holding **out) {
    MU_SCOPED(mu_holding_drop) mu_holding *holding = NULL;
    MU_TRY(MU_NEW(holding));
    *holding = (mu_holding){
        .shelf = shelf, .references = 1, .serial = ++shelf->last_serial, .manifest = *manifest};
    MU_SET_TEXT(holding->name, name);
    MU_TRY(mu_manifest_to_message(manifest, &holding->manifest_message));
    MU_TRY(MU_NEW_ARRAY(holding->experts, place_count(manifest)));
    MU_TRY(MU_NEW_ARRAY(holding->hits, place_count(manifest)));
    mu_list_expert_bytes(manifest, holding->expert_bytes);
    holding->checkpoint = checkpoint;
    *out = MU_TAKE(holding);
    return MU_OK;
}

void mu_holding_release(mu_holding *holding) {
    if (atomic_fetch_sub(&holding->references, 1) > 1)
        return;
    for (size_t i = 0; holding->experts && i < place_count(&holding->manifest); i++)
        mu_expert_drop(&holding->experts[i]);
    free(holding->experts);
    free(holding->hits);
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
    return &holding->manifest;
}

uint64_t mu_holding_expert_bytes(const mu_holding *holding, uint32_t layer) {
    return holding->expert_bytes[layer];
}

uint64_t mu_holding_serial(const mu_holding *holding) {
    return holding->serial;
}

void mu_holding_add(mu_holding *holding, mu_shelved_expert *experts, size_t count, bool managed) {
    mu_shelf *shelf = holding->shelf;
    MU_LOCKED(&shelf->lock);
    for (size_t i = 0; i < count; i++) {
        mu_shelved_expert *added = &experts[i];
        holding->experts[place_of(holding, added->layer, added->index)] = MU_TAKE(added->expert);
        holding->bytes += holding->expert_bytes[added->layer];
        shelf->bytes += holding->expert_bytes[added->layer];
    }
    holding->count += (uint32_t)count;
    holding->managed |= managed;
    if (!mu_list_is_linked(&holding->link)) {
        atomic_fetch_add(&holding->references, 1);
        mu_list_append(&shelf->holdings, &holding->link);
    }
}

bool mu_holding_has(const mu_holding *holding, uint32_t layer, uint32_t index) {
    return holding->experts[place_of(holding, layer, index)] != NULL;
}

void mu_holding_remove(mu_holding *holding, uint32_t layer, uint32_t index) {
    /* Declared first, so that the memory is freed after the lock is released. */
    MU_SCOPED(mu_expert_drop) mu_expert *expert = NULL;
    MU_LOCKED(&holding->shelf->lock);
    expert = MU_TAKE(holding->experts[place_of(holding, layer, index)]);
    if (!expert)
        return;
    holding->bytes -= holding->expert_bytes[layer];
    holding->shelf->bytes -= holding->expert_bytes[layer];
    if (--holding->count == 0) {
        mu_list_remove(&holding->link);
        atomic_fetch_sub(&holding->references, 1); /* the caller has another */
    }
}

mu_status mu_holding_lend(mu_holding *holding, uint32_t layer, const uint32_t *indices,
                          const uint32_t *order, size_t count, mu_expert **out) {
    MU_LOCKED(&holding->shelf->lock);
    for (size_t i = 0; i < count; i++)
        if (!(out[i] = holding->experts[place_of(holding, layer, indices[i])]))
            return MU_ERROR(MU_NOT_FOUND, "layer %u expert %u: this worker does not hold it", layer,
                            indices[i]);
    for (size_t i = 0; i < count; i++) {
        uint32_t *hits = &holding->hits[place_of(holding, layer, indices[order[i]])];
        *hits += *hits < UINT32_MAX;
        if (i == 0 || out[order[i]] != out[order[i - 1]])
            mu_expert_share(out[order[i]]);
    }
    return MU_OK;
}

static mu_status list_layer(mu_holding *holding, uint32_t layer, bool with_hits, mu_messages *out) {
    uint32_t experts[MU_MAX_EXPERTS];
    uint32_t hits[MU_MAX_EXPERTS];
    size_t count = 0;
    for (uint32_t index = 0; index < holding->manifest.experts; index++) {
        uint32_t *counted = &holding->hits[place_of(holding, layer, index)];
        experts[count] = index;
        hits[count] = *counted;
        count += mu_holding_has(holding, layer, index);
        if (with_hits)
            *counted = 0;
    }
    mu_pb_layer_experts held =
        MU_PB(layer_experts, .layer = layer, .n_experts = count, .experts = experts,
              .n_hits = with_hits ? count : 0, .hits = hits);
    return count > 0 ? mu_messages_add(out, &held.base) : MU_OK;
}

/* Under the lock. */
static mu_status describe(mu_holding *holding, bool with_hits, mu_pb_held_model **out) {
    MU_SCOPED(mu_messages_clear) mu_messages layers = {0};
    for (uint32_t layer = 0; layer < holding->manifest.layers; layer++)
        MU_TRY(list_layer(holding, layer, with_hits, &layers));
    return MU_PB_CLONE(
        *out, &MU_PB(held_model, .name = holding->name, .manifest = holding->manifest_message,
                     .expert_count = holding->count, .bytes = holding->bytes,
                     .managed = holding->managed, .n_assignments = layers.count,
                     .assignments = layers.items, .local = holding->checkpoint != NULL));
}

mu_status mu_holding_describe(mu_holding *holding, bool with_hits, mu_pb_held_model **out) {
    MU_LOCKED(&holding->shelf->lock);
    return describe(holding, with_hits, out);
}

mu_status mu_shelf_describe(mu_shelf *shelf, const mu_identity *viewer, mu_messages *out) {
    MU_LOCKED(&shelf->lock);
    MU_LIST_EACH (at, &shelf->holdings) {
        mu_holding *holding = MU_OWNER(at, mu_holding, link);
        if (viewer && mu_failed(mu_identity_check_model(viewer, holding->name)))
            continue;
        MU_SCOPED(mu_pb_drop) mu_pb_held_model *description = NULL;
        MU_TRY(describe(holding, false, &description));
        MU_TRY(mu_messages_add(out, &description->base));
    }
    return MU_OK;
}
