/* A circular list whose links live inside its items, so that adding an item cannot fail. */
#ifndef MU_BASE_LIST_H
#define MU_BASE_LIST_H

#include <stdbool.h>

#include "base/memory.h"

/* Both a list's head and an item's link. A head needs mu_list_init; a link may start zeroed. */
typedef struct mu_list {
    struct mu_list *next, *previous;
} mu_list;

/* Visits each link of a list. The body may remove the link it is at, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name being declared. */
#define MU_LIST_EACH(at, head)                                            \
    for (mu_list *at = (head)->next, *at##_next = at->next; at != (head); \
         at = at##_next, at##_next = at->next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void mu_list_init(mu_list *head) {
    head->next = head->previous = head;
}

static inline bool mu_list_is_empty(const mu_list *head) {
    return head->next == head;
}

static inline bool mu_list_is_linked(const mu_list *link) {
    return link->next != NULL;
}

static inline void mu_list_insert_after(mu_list *place, mu_list *link) {
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

static inline void mu_list_append(mu_list *head, mu_list *link) {
    mu_list_insert_after(head->previous, link);
}

/* Does nothing to a link that is in no list. */
static inline void mu_list_remove(mu_list *link) {
    if (!mu_list_is_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->next = link->previous = NULL;
}

/* Removes and returns the first link, or NULL if there is none. */
static inline mu_list *mu_list_pop(mu_list *head) {
    if (mu_list_is_empty(head))
        return NULL;
    mu_list *first = head->next;
    head->next = first->next;
    head->next->previous = head;
    first->next = first->previous = NULL;
    return first;
}

/* Makes `out` the head of all that was in `head`, which is left empty. */
static inline void mu_list_move(mu_list *head, mu_list *out) {
    mu_list_insert_after(head, out);
    mu_list_remove(head);
    mu_list_init(head);
}

#endif
