/* Rows of a gather or a pad: found by their coordinates, and copied in runs. */
#ifndef GO_CPU_LOOKUP_H
#define GO_CPU_LOOKUP_H

#include "backends/cpu/program/strided.h"

typedef struct go_cpu_lookup {
    const go_stage *stage;
    int across; /* The domain's axis that rows run along. */
    int down;   /* The last other axis that is longer than 1; or -1. */
    int64_t item_bytes;
    int axis, n_index_axes; /* Gather: the indices' axes take the place of `axis`. */
    const go_cpu_mover *mover;
} go_cpu_lookup;

/* Part of a row and of those after it along `down`, and where they go. */
typedef struct go_cpu_row {
    const go_cpu_lookup *lookup;
    const go_cpu_worker *worker;
    int64_t coordinate[GO_MAX_RANK];
    int64_t column, n_columns;
    char *to; /* For `column`. */
    int64_t to_stride, n_rows, to_row_stride;
} go_cpu_row;

bool go_cpu_looks_up(const go_stage *stage);

/* The caller sets the mover, if it is going to run. */
go_cpu_lookup go_cpu_lookup_of(const go_stage *stage, int across);

/* Fails on an index that is out of range. Rows are made only after this. */
void go_cpu_check_indices(const go_cpu_lookup *lookup, const go_cpu_worker *caller);

void go_cpu_look_up(const go_cpu_row *first);

/* Adds the terms of making every row. */
void go_cpu_count_lookup(go_cpu_work *work, const go_cpu_machine *machine,
                         const go_cpu_lookup *lookup);

#endif
