/* What the operating system says about this machine and this process's share of it. */
#ifndef GO_CPU_RUNTIME_SYSTEM_H
#define GO_CPU_RUNTIME_SYSTEM_H

#include <sched.h>

#include "backends/cpu/cost/machine.h"
#include "base/text.h"

#define GO_CPU_MAX_THREADS 1024

/* The physical cores that this process may use: go_allowed_processors(), cut to its cgroup's quota.
 */
int go_cpu_default_threads(void);

go_short_text go_cpu_processor(void); /* This processor's name. */

typedef struct go_cpu_topology {
    int cores;
    int l3_count;                /* The separate last caches that those cores lie under. */
    double cache_bytes[GO_DRAM]; /* Of one data cache at each level, or 0 if that is not known. */
} go_cpu_topology;

/* Of the processors that this process may use; and of some that a folder describes as Linux does.
 */
go_cpu_topology go_cpu_own_topology(void);
go_cpu_topology go_cpu_topology_in(const char *root, const cpu_set_t *processors);

/* The quota in the text of a cgroup's cpu.max, in cores, rounded up; 0 for none. */
int go_cpu_parse_quota(const char *text);

#endif
