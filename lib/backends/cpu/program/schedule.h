/* The order in which a lowered program's steps run, and the blocks that they run on.
 *
 * Most programs are one pass over each block. Where the elements of one reduction do not fit a
 * block, each reduction is a pass that sweeps over them and computes its operand afresh. Only the
 * values that are the same for all those elements are kept from one pass to the next. */
#ifndef GO_CPU_PROGRAM_SCHEDULE_H
#define GO_CPU_PROGRAM_SCHEDULE_H

#include "backends/cpu/program/lower.h"

#define GO_CPU_LONGEST_WHOLE_ROW 8192 /* Beyond this, computing twice beats spilling. */

typedef struct go_cpu_blocking {
    bool sweeps;
    int64_t slot_floats;  /* A block's rows, each padded to whole vectors, fit in this. */
    int64_t most_columns; /* Of a block. */
    /* Blocks end at multiples of these, where operands jump in memory; 0 for no such need. */
    int64_t row_period, column_period;
} go_cpu_blocking;

go_cpu_blocking go_cpu_blocking_of(const go_cpu_lowered *lowered, const go_stage *stage,
                                   go_cpu_sides sides);

/* Calls visit() for each step in running order: with a value, or with -1 for the final store.
 * `swept` steps run on each block of a sweep, which ends with a reduction or the store. */
typedef void go_cpu_visitor(void *user, int value, bool swept);
void go_cpu_schedule(const go_cpu_lowered *lowered, bool sweeps, go_cpu_visitor *visit, void *user);

#endif
