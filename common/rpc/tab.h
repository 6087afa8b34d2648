/* What one caller has a lane hold, over all its calls and connections. Private to this folder. */
#ifndef MU_RPC_TAB_H
#define MU_RPC_TAB_H

#include "base/index.h"

typedef struct mu_tab mu_tab;

/* One call's line on a tab. Zeroed is on none. */
typedef struct mu_tab_line {
    mu_tab *tab;
    size_t method; /* its index in the server */
    size_t unsent;
    mu_list waiting;
} mu_tab_line;

/* Those with no identity share the id "". RESOURCE_EXHAUSTED if the caller has too many calls. */
MU_MUST_USE mu_status mu_tab_line_open(mu_index *tabs, const char *id, size_t method,
                                       size_t method_count, mu_tab_line *out);

/* It must have nothing unsent. */
void mu_tab_line_close(mu_index *tabs, mu_tab_line *line);

/* Says how much the call's replies take that its caller has not read. */
void mu_tab_line_charge(mu_tab_line *line, size_t unsent);

/* Whether its caller has read enough of this method's replies to be given another. */
bool mu_tab_line_has_room(const mu_tab_line *line);

/* Puts it in the queue for that room. */
void mu_tab_line_wait(mu_tab_line *line);

/* Takes the first from the queue that `line` would wait in, if there is room now. Or NULL. */
mu_tab_line *mu_tab_line_next_served(const mu_tab_line *line);

#endif
