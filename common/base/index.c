#include "base/index.h"

enum {
    FIRST_BUCKETS = 64
};

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

mu_index_key mu_index_key_of(const char *id) {
    mu_index_key key = {1, 1};
    for (; *id; id++) {
        key.first = mix(key.first + key.second + (unsigned char)*id);
        key.second ^= key.first << 1;
    }
    return key;
}

static mu_index_entry **bucket_of(mu_index *index, mu_index_key key) {
    if (!index->buckets)
        return &index->only_bucket;
    return &index->buckets[mix(mix(key.first ^ index->seed) ^ key.second) & index->mask];
}

/* Where the oldest entry with `key` is, or would go. */
static mu_index_entry **place_of(mu_index *index, mu_index_key key) {
    mu_index_entry **place = bucket_of(index, key);
    while (*place && ((*place)->key.first != key.first || (*place)->key.second != key.second))
        place = &(*place)->next;
    return place;
}

static void move_chain(mu_index_entry *chain, mu_index *into) {
    while (chain) {
        mu_index_entry *moved = chain;
        mu_index_entry **bucket = bucket_of(into, moved->key);
        chain = moved->next;
        moved->next = *bucket;
        *bucket = moved;
    }
}

static void grow(mu_index *index) {
    size_t count = MU_MAX(2 * (index->mask + 1), FIRST_BUCKETS);
    mu_index larger = {.seed = index->seed, .mask = count - 1, .keys = index->keys};
    if (mu_failed(MU_NEW_ARRAY(larger.buckets, count)))
        return;
    move_chain(index->only_bucket, &larger);
    for (size_t i = 0; index->buckets && i <= index->mask; i++)
        move_chain(index->buckets[i], &larger);
    free(index->buckets);
    *index = larger;
}

void mu_index_add(mu_index *index, mu_index_entry *entry, mu_index_key key) {
    *entry = (mu_index_entry){.key = key};
    mu_index_entry **place = place_of(index, key);
    if (*place) {
        mu_list_append(&(*place)->kin, &entry->kin);
        return;
    }
    mu_list_init(&entry->kin);
    *place = entry;
    /* Each entry that a search passes is a cache miss, so most buckets are kept empty. */
    if (++index->keys > index->mask / 4)
        grow(index);
}

void mu_index_remove(mu_index *index, mu_index_entry *entry) {
    if (!mu_list_is_linked(&entry->kin))
        return;
    mu_index_entry **place = place_of(index, entry->key);
    if (mu_list_is_empty(&entry->kin)) {
        *place = entry->next;
        index->keys--;
    } else if (*place == entry) {
        *place = MU_OWNER(entry->kin.next, mu_index_entry, kin);
        (*place)->next = entry->next;
    }
    mu_list_remove(&entry->kin);
}

mu_index_entry *mu_index_find(const mu_index *index, mu_index_key key) {
    return index->keys ? *place_of((mu_index *)index, key) : NULL;
}

void mu_index_clear(mu_index *index) {
    free(index->buckets);
    *index = (mu_index){0};
}
