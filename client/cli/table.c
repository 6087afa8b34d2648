#include "client/cli/table.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_COLUMNS = 16,
    GAP = 2,
    CELL_BYTES = 1024
};

/* Copies the next cell, and returns its width in characters. */
static int take_cell(const char **row, char cell[static CELL_BYTES]) {
    size_t length = strcspn(*row, "\t");
    mu_text_copy(cell, MU_MIN(length + 1, CELL_BYTES), *row);
    mu_text_clean(cell);
    *row += length + ((*row)[length] != '\0');
    int width = 0;
    for (; *cell; cell++)
        width += (*cell & 0xC0) != 0x80;
    return width;
}

void mu_table_print(const mu_strings *table) {
    int widths[MAX_COLUMNS] = {0};
    char cell[CELL_BYTES];
    for (size_t i = 0; i < table->count; i++) {
        const char *row = table->items[i];
        for (size_t column = 0; *row && column < MAX_COLUMNS; column++) {
            int width = take_cell(&row, cell);
            widths[column] = MU_MAX(widths[column], width);
        }
    }
    for (size_t i = 0; i < table->count; i++) {
        const char *row = table->items[i];
        for (size_t column = 0; *row && column < MAX_COLUMNS; column++) {
            int width = take_cell(&row, cell);
            printf("%s%*s", cell, *row ? widths[column] - width + GAP : 0, "");
        }
        putchar('\n');
    }
}
