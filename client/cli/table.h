/* Text in aligned columns. */
#ifndef MU_CLI_TABLE_H
#define MU_CLI_TABLE_H

#include "base/strings.h"

/* Prints rows, whose cells have tabs between them, to standard output, made printable. */
void mu_table_print(const mu_strings *table);

#endif
