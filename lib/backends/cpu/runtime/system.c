#include "backends/cpu/runtime/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/number.h"
#include "base/thread.h"

#define PROCESSORS_FOLDER "/sys/devices/system/cpu"
#define CORE_LIST "topology/thread_siblings_list"

enum { LINE_BYTES = 512, PATH_BYTES = 1024 };

/* What follows `marker` on the first line of a file that has it; "" if there is none. */
static go_short_text read_after(const char *path, const char *marker)
{
    go_short_text found = { "" };
    FILE *file = fopen(path, "re");
    if (!file)
        return found;
    for (char line[LINE_BYTES]; fgets(line, sizeof line, file);) {
        const char *at = strstr(line, marker);
        if (at) {
            at += strlen(marker);
            at += strspn(at, "\t :");
            (void)snprintf(found.str, sizeof found.str, "%.*s", (int)strcspn(at, "\n"), at);
            break;
        }
    }
    (void)fclose(file);
    return found;
}

static go_short_text read_in(const char *folder, const char *name)
{
    char path[2 * PATH_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return read_after(path, "");
}

static int quota_cores(long long quota, long long period)
{
    return quota > 0 && period > 0 ? (int)go_min(go_ceil_div(quota, period), GO_CPU_MAX_THREADS)
                                   : 0;
}

int go_cpu_parse_quota(const char *text)
{
    char *rest;
    const long long quota = strtoll(text, &rest, 10);
    return quota_cores(quota, strtoll(rest, NULL, 10));
}

/* Cuts `cores` to the quota of this process's cgroup, and of each above it, under `root`. */
static int within_quota(int cores, const char *root, const char *marker)
{
    char folder[PATH_BYTES];
    (void)snprintf(folder, sizeof folder, "%s%s", root,
                   read_after("/proc/self/cgroup", marker).str);
    for (char *end = strchr(folder, 0); end && end >= folder + strlen(root);
         end = strrchr(folder, '/')) {
        *end = 0;
        int quota = go_cpu_parse_quota(read_in(folder, "cpu.max").str);
        if (!quota)
            quota = quota_cores(strtoll(read_in(folder, "cpu.cfs_quota_us").str, NULL, 10),
                                strtoll(read_in(folder, "cpu.cfs_period_us").str, NULL, 10));
        if (quota && quota < cores)
            cores = quota;
    }
    return cores;
}

/* How many groups the processors fall into, where `list` is the file in which each names its own
 * group's members. One that has no such file is alone. */
static int count_groups(const char *root, const cpu_set_t *processors, const char *list)
{
    bool seen[CPU_SETSIZE] = { false };
    int groups = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, processors))
            continue;
        char folder[PATH_BYTES];
        (void)snprintf(folder, sizeof folder, "%s/cpu%d", root, cpu);
        const go_short_text members = read_in(folder, list);
        const long first = *members.str ? strtol(members.str, NULL, 10) : cpu;
        const long group = first >= 0 && first < CPU_SETSIZE ? first : cpu;
        groups += !seen[group];
        seen[group] = true;
    }
    return groups;
}

/* The folder, within a processor's, of its data cache at this level; "" if it has none. */
static go_short_text find_cache(const char *root, int cpu, go_cpu_level level)
{
    enum { MOST_CACHES = 8 };
    for (int i = 0; i < MOST_CACHES; i++) {
        go_short_text name;
        char folder[PATH_BYTES];
        (void)snprintf(name.str, sizeof name.str, "cache/index%d", i);
        (void)snprintf(folder, sizeof folder, "%s/cpu%d/%s", root, cpu, name.str);
        if (strtol(read_in(folder, "level").str, NULL, 10) == (long)level + 1 &&
            strcmp(read_in(folder, "type").str, "Instruction") != 0)
            return name;
    }
    return (go_short_text){ "" };
}

go_cpu_topology go_cpu_topology_in(const char *root, const cpu_set_t *processors)
{
    go_cpu_topology found = { count_groups(root, processors, CORE_LIST), 1 };
    int first = 0;
    while (first < CPU_SETSIZE - 1 && !CPU_ISSET(first, processors))
        first++;
    char folder[PATH_BYTES], file[PATH_BYTES];
    (void)snprintf(folder, sizeof folder, "%s/cpu%d", root, first);
    for (go_cpu_level level = GO_L1; level < GO_DRAM; level++) {
        const go_short_text cache = find_cache(root, first, level);
        if (!*cache.str)
            continue;
        (void)snprintf(file, sizeof file, "%s/size", cache.str);
        const go_short_text size = read_in(folder, file);
        found.cache_bytes[level] =
            (double)strtol(size.str, NULL, 10) * (strchr(size.str, 'M') ? 1 << 20 : 1 << 10);
        (void)snprintf(file, sizeof file, "%s/shared_cpu_list", cache.str);
        if (level == GO_L3 && *read_in(folder, file).str)
            found.l3_count = count_groups(root, processors, file);
    }
    return found;
}

/* Where the system does not say which processors are allowed, all are. */
static cpu_set_t allowed_processors(void)
{
    cpu_set_t allowed;
    if (go_allowed_processors(&allowed))
        return allowed;
    CPU_ZERO(&allowed);
    for (long cpu = go_min(sysconf(_SC_NPROCESSORS_ONLN), CPU_SETSIZE); cpu-- > 0;)
        CPU_SET(cpu, &allowed);
    return allowed;
}

go_cpu_topology go_cpu_own_topology(void)
{
    const cpu_set_t allowed = allowed_processors();
    return go_cpu_topology_in(PROCESSORS_FOLDER, &allowed);
}

/* A second thread on a core would share its arithmetic units and halve its caches. */
int go_cpu_default_threads(void)
{
    const cpu_set_t allowed = allowed_processors();
    const int cores = count_groups(PROCESSORS_FOLDER, &allowed, CORE_LIST);
    const int most = (int)go_max(go_min(cores, GO_CPU_MAX_THREADS), 1);
    return within_quota(within_quota(most, "/sys/fs/cgroup", "0::"), "/sys/fs/cgroup/cpu",
                        "cpuacct:");
}

go_short_text go_cpu_processor(void)
{
    go_short_text name = read_after("/proc/cpuinfo", "model name");
    const go_short_text part = read_after("/proc/cpuinfo", "CPU part");
    const go_short_text model = read_after("/proc/cpuinfo", "model\t");
    const size_t length = strlen(name.str);
    /* Virtual machines often give several generations one name. */
    if (*model.str)
        (void)snprintf(name.str + length, sizeof name.str - length, " (model %.20s)", model.str);
    else if (*part.str)
        (void)snprintf(name.str, sizeof name.str, "Arm implementer %.20s part %.20s",
                       read_after("/proc/cpuinfo", "CPU implementer").str, part.str);
    for (char *c = name.str; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return *name.str ? name : (go_short_text){ "an unnamed processor" };
}
