/* A byte that depends on one other byte alone is an entry in a table of 256, which holds the
 * reference's own answers. The mover's translate() looks them up. */
#ifndef GO_CPU_PROGRAM_TABULATE_H
#define GO_CPU_PROGRAM_TABULATE_H

#include "plan/kernel.h"

/* The first instruction before the result that is such a key to it, or -1. */
int go_cpu_table_key(const go_stage *stage);

/* The result for each value of the key, by its bits. */
const uint8_t *go_cpu_tabulate(go_arena *arena, const go_stage *stage, int key);

#endif
