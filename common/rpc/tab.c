#include "rpc/tab.h"

/* A run's 4,096 trainers may share one token, and each has up to four calls. */
enum {
    MAX_CALLS = 20000
};
#define MAX_UNSENT_BYTES (256 * MU_MIB)

/* Methods are kept apart, so that large replies never hold up their caller's heartbeat. */
typedef struct arrears {
    size_t unsent;
    mu_list waiting;
} arrears;

struct mu_tab {
    mu_index_entry entry;
    size_t calls;
    arrears methods[];
};

static mu_status find_or_add(mu_index *tabs, const char *id, size_t method_count, mu_tab **out) {
    mu_index_key key = mu_index_key_of(id);
    mu_index_entry *found = mu_index_find(tabs, key);
    if (found) {
        *out = MU_OWNER(found, mu_tab, entry);
        return MU_OK;
    }
    MU_TRY(mu_allocated(*out = mu_allocate(1, sizeof(mu_tab) + method_count * sizeof(arrears))));
    for (size_t i = 0; i < method_count; i++)
        mu_list_init(&(*out)->methods[i].waiting);
    mu_index_add(tabs, &(*out)->entry, key);
    return MU_OK;
}

mu_status mu_tab_line_open(mu_index *tabs, const char *id, size_t method, size_t method_count,
                           mu_tab_line *out) {
    mu_tab *tab = NULL;
    MU_TRY(find_or_add(tabs, id, method_count, &tab));
    if (tab->calls == MAX_CALLS)
        return MU_ERROR(MU_RESOURCE_EXHAUSTED, "%s has %d calls open already",
                        *id ? id : "this port", MAX_CALLS);
    tab->calls++;
    *out = (mu_tab_line){.tab = tab, .method = method};
    return MU_OK;
}

void mu_tab_line_close(mu_index *tabs, mu_tab_line *line) {
    mu_tab *tab = MU_TAKE(line->tab);
    mu_list_remove(&line->waiting);
    if (tab && --tab->calls == 0) {
        mu_index_remove(tabs, &tab->entry);
        free(tab);
    }
}

static arrears *arrears_of(const mu_tab_line *line) {
    return &line->tab->methods[line->method];
}

void mu_tab_line_charge(mu_tab_line *line, size_t unsent) {
    arrears_of(line)->unsent += unsent - line->unsent;
    line->unsent = unsent;
}

bool mu_tab_line_has_room(const mu_tab_line *line) {
    return arrears_of(line)->unsent < MAX_UNSENT_BYTES;
}

void mu_tab_line_wait(mu_tab_line *line) {
    if (!mu_list_is_linked(&line->waiting))
        mu_list_append(&arrears_of(line)->waiting, &line->waiting);
}

mu_tab_line *mu_tab_line_next_served(const mu_tab_line *line) {
    mu_list *first = mu_tab_line_has_room(line) ? mu_list_pop(&arrears_of(line)->waiting) : NULL;
    return first ? MU_OWNER(first, mu_tab_line, waiting) : NULL;
}
