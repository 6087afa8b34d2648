/* A hash table whose entries live inside their owners. Many may have one key, and then keep their
 * order. Adding cannot fail: a table that cannot grow only gets slower. */
#ifndef MU_BASE_INDEX_H
#define MU_BASE_INDEX_H

#include "base/list.h"

typedef struct mu_index_key {
    uint64_t first, second;
} mu_index_key;

/* A digest that stands for an id. It is not proof against whoever chooses two ids to collide. */
mu_index_key mu_index_key_of(const char *id);

/* Zeroed is in no index. */
typedef struct mu_index_entry {
    mu_index_key key;
    struct mu_index_entry *next; /* the oldest with the bucket's next key */
    mu_list kin;                 /* a circle, with no head, of those with this key */
} mu_index_entry;

/* Zeroed is empty. Set `seed` at random if outsiders choose keys. */
typedef struct mu_index {
    uint64_t seed;
    mu_index_entry **buckets, *only_bucket;
    size_t mask, keys;
} mu_index;

void mu_index_add(mu_index *index, mu_index_entry *entry, mu_index_key key);

/* Does nothing to an entry that is in no index. */
void mu_index_remove(mu_index *index, mu_index_entry *entry);

/* The oldest with that key, or NULL. */
mu_index_entry *mu_index_find(const mu_index *index, mu_index_key key);

/* Forgets its entries and its seed. */
void mu_index_clear(mu_index *index);

#endif
