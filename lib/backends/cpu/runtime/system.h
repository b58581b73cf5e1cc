/* What the operating system says about this machine and this process's share of it. */
#ifndef GO_CPU_RUNTIME_SYSTEM_H
#define GO_CPU_RUNTIME_SYSTEM_H

#include "backends/cpu/cost/machine.h"
#include "base/text.h"

#define GO_CPU_MAX_THREADS 1024

/* The physical cores that this process may use: go_allowed_processors(), cut to its cgroup's quota.
 */
int go_cpu_default_threads(void);

go_short_text go_cpu_processor(void); /* This processor's name. */

/* The size of one of this processor's data caches, or 0 if the system does not say. */
double go_cpu_cache_bytes(go_cpu_level level);

/* The quota in the text of a cgroup's cpu.max, in cores, rounded up; 0 for none. */
int go_cpu_parse_quota(const char *text);

#endif
