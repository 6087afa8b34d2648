/* The latest value of each field that replies have had, by its name. A request asks for one with
 * RECALL, since no mutation would hit on a seat, a ticket or an id. */
#ifndef MU_FUZZ_RECALL_H
#define MU_FUZZ_RECALL_H

#include "support/schema.h"

void forget_replies(void);
void note_text(const char *name, const char *text);

/* Also checks that it is well formed, and that its text is UTF-8. */
void note_reply(mu_reader reply, const message_type *type);

/* "" if there is none. It lasts until the next note. */
const char *recall_text(const char *name);

/* Adds the fields of `request` up to any that is malformed, recalled or else confined. */
void add_request(mu_buffer *out, mu_reader request, const message_type *type);

#endif
