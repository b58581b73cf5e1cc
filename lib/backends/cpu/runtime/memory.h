/* Large blocks of memory, and those that a runner keeps from one run to the next. */
#ifndef GO_CPU_RUNTIME_MEMORY_H
#define GO_CPU_RUNTIME_MEMORY_H

#include <stddef.h>

#include "base/arena.h"

#define GO_PAGE_BYTES 4096
#define GO_HUGE_PAGE_BYTES (2 << 20)

/* Memory that starts on a page; where it is large, in huge pages if the system allows. Its size is
 * rounded up as go_cpu_whole_pages() says. */
void *go_cpu_huge_memory(go_arena *arena, size_t size_bytes);
size_t go_cpu_whole_pages(size_t size_bytes);

/* Such memory that is replaced when it must grow, and loses what it held. */
typedef struct go_cpu_region {
    go_arena *arena;
    char *memory;
    size_t size_bytes;
} go_cpu_region;

/* It starts empty, and dies with `owner`. */
void go_cpu_region_start(go_arena *owner, go_cpu_region *region);
void go_cpu_region_reserve(go_cpu_region *region, size_t size_bytes);

/* Serves the arenas of general kernels, as a stack. What does not fit comes from the host, and the
 * region then grows to the most that was in use, so that the same run asks the host for nothing. */
typedef struct go_cpu_workspace {
    go_cpu_region region;
    go_host allocator, host;
    struct go_cpu_loan *top;
    size_t used_bytes, most_bytes;
} go_cpu_workspace;

/* Before a run, which takes the result as its frame's `memory`; and after one that did not fail. */
const go_host *go_cpu_workspace_open(go_cpu_workspace *workspace);
void go_cpu_workspace_settle(go_cpu_workspace *workspace);

#endif
