/* Quantities and tables as people read them. */
#ifndef GO_REPORT_FORMAT_H
#define GO_REPORT_FORMAT_H

#include "graph/type.h"

go_short_text go_time_text(double time_ns);                   /* "1.25 ms" */
go_short_text go_change_text(double time_ns);                 /* "+1.25 ms" */
go_short_text go_size_text(double size_bytes);                /* "97.4 MiB" */
go_short_text go_share_text(double part, double whole);       /* "12%", "0.4%" */
go_short_text go_count_text(int64_t count, const char *noun); /* "1 kernel", "1,300 nodes" */

/* "1×64×56×56", with the element type unless it is float32. */
go_short_text go_shape_text(const go_type *type);

/* go_name_text() of the end of a name, in at most `columns`: that is where long names differ. */
go_short_text go_tail_text(const char *name, int columns);

/* The characters in UTF-8 text. */
int go_columns(const char *text);

/* Adds a paragraph, broken at spaces into indented lines that fit a terminal. */
void go_add_wrapped(go_text *out, const char *paragraph, int indent);

typedef enum go_style { GO_BOLD, GO_GOOD, GO_WARNING, GO_BAD } go_style;

/* `text`, in a terminal's escape sequences if `colour` is set. */
const char *go_styled(go_arena *arena, bool colour, go_style style, const char *text);

/* A table with columns as wide as their cells. `align` has an 'l' or an 'r' for each column. */
typedef struct go_grid {
    go_arena *arena;
    const char *align;
    GO_VEC(const char *) cells;
} go_grid;

/* Takes a string for each column, and copies them. */
void go_grid_row(go_grid *grid, const char *const *cells);
#define GO_GRID_ROW(grid, ...) go_grid_row(grid, (const char *const[]){ __VA_ARGS__ })

void go_grid_print(go_text *out, const go_grid *grid, int indent);

/* The places 0 up to `count`, with the largest value first. Equal values keep their order. */
int *go_largest_first(go_arena *arena, const double *values, int count);

/* "; did you mean 'a' or 'b'?" with the candidates that are nearest to `word`, or "". */
const char *go_suggestion(go_arena *arena, const char *word, const char *const *candidates,
                          int count);

#endif
