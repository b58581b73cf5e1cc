/* From a kernel's work to its time. doc/cost-model.md explains the formulas. */
#include "backends/cpu/cost/price.h"

#include <math.h>

/* The share of a working set that a cache still holds when it is next read. */
static double hit_rate(double bytes, double cache_bytes)
{
    const double fullness = bytes / cache_bytes;
    return 1 / (1 + fullness * fullness * fullness);
}

static int team_of(const go_cpu_machine *machine, const go_cpu_work *work)
{
    return (int)go_max(go_min(work->team ? work->team : machine->threads, work->n_tasks), 1);
}

/* What a team keeps of data that `users` threads read. Threads are not bound to cores, so they lie
 * under as many of the last caches as they can, and each of those holds its own copy. */
static double l3_bytes_for(const go_cpu_machine *machine, int team, double users)
{
    const double count = fmax(machine->l3_count, 1), reached = fmin(count, team);
    return machine->cache_bytes[GO_L3] * (reached / count) / fmin(reached, users);
}

/* Reading a byte of a working set that is no nearer than L2, where `users` threads of the team read
 * each byte. Memory sends it once to each of the last caches. */
static double byte_ns(const go_cpu_machine *machine, double bytes, int team, double users)
{
    const double shares = fmax(team / users, fmin(team, GO_CPU_PAIR));
    const double l2 = hit_rate(bytes / shares, machine->cache_bytes[GO_L2]);
    const double l3 = fmax(hit_rate(bytes, l3_bytes_for(machine, team, users)), l2);
    const double streams = team / users * fmin(users, machine->l3_count);
    return l2 / machine->bytes_per_ns[GO_L2] +
           (l3 - l2) / go_cpu_bytes_per_ns(machine, GO_L3, team) +
           (1 - l3) / go_cpu_bytes_per_ns(machine, GO_DRAM, streams);
}

/* Writing a byte and reading it on another core. Between two of the last caches, it goes no faster
 * than from memory. */
static double exchange_ns(const go_cpu_machine *machine, int team)
{
    const double near = 1 / fmax(fmin(machine->l3_count, team), 1);
    return (1 + machine->write_cost) * (near / go_cpu_bytes_per_ns(machine, GO_L3, team) +
                                        (1 - near) / go_cpu_bytes_per_ns(machine, GO_DRAM, team));
}

go_cpu_level go_cpu_shared_level(const go_cpu_machine *machine, double bytes, int team,
                                 double users)
{
    const double l2_bytes =
        machine->cache_bytes[GO_L2] * fmax(team / users, fmin(team, GO_CPU_PAIR));
    return bytes <= fmax(l3_bytes_for(machine, team, users), l2_bytes) ? GO_L3 : GO_DRAM;
}

void go_cpu_count_refetch(go_cpu_work *work, go_cpu_level level, double bytes)
{
    *(level == GO_DRAM ? &work->refetched_bytes : &work->reread_bytes[level]) += bytes;
}

double go_cpu_barriers_ns(const go_cpu_machine *machine, const go_cpu_work *work)
{
    const int team = team_of(machine, work);
    return team > 1 ? (1 + work->n_barriers) * go_cpu_barrier_ns(machine, team) : 0;
}

/* The share of the work that the busiest thread does. In a large team some thread ends on a task
 * of the largest size; a pair evens that out, unless each has only one. */
static double busiest_share(const go_cpu_machine *machine, const go_cpu_work *work, int team)
{
    const int64_t n_tasks = go_max(work->n_tasks, 1), waves = go_ceil_div(n_tasks, team);
    const double excess = waves == 1 || team > GO_CPU_PAIR ? work->largest_task - 1 : 0;
    return ((double)waves + (team > 1 ? fmax(machine->straggling, excess) : 0)) / (double)n_tasks;
}

double go_cpu_arithmetic_ns(const go_cpu_machine *machine, const go_cpu_work *work)
{
    double ns = 0;
    for (int i = 0; i < GO_N_TERMS; i++)
        ns += work->count[i] * machine->term_ns[i];
    return ns;
}

/* Traffic goes more slowly behind arithmetic, and part of the shorter of the two stays exposed. The
 * two never take longer than they would one after the other. */
static double overlapped_ns(const go_cpu_machine *machine, bool streams, double core_ns,
                            double weights_ns, double activations_ns)
{
    const double memory_ns = weights_ns + activations_ns;
    if (memory_ns <= 0)
        return core_ns;
    if (streams) /* The processor fetches that ahead by itself, at full speed. */
        return fmax(core_ns, memory_ns) + machine->exposed_streams * fmin(core_ns, memory_ns);
    const double exposed =
        (machine->exposed_weights * weights_ns + machine->exposed_activations * activations_ns) /
        memory_ns;
    const double hidden_ns = machine->hidden_cost * memory_ns;
    return fmin(core_ns + memory_ns, fmax(core_ns, hidden_ns) + exposed * fmin(core_ns, hidden_ns));
}

go_price go_cpu_price(const go_cpu_machine *machine, const go_cpu_work *work, size_t model_bytes)
{
    const int team = team_of(machine, work);
    const double share = busiest_share(machine, work, team);
    const double moved = work->read_bytes + work->written_bytes;

    const double users = fmax(work->weight_users, 1);
    const double weights_ns =
        work->weight_bytes * byte_ns(machine,
                                     fmax((double)model_bytes, moved + work->weight_bytes / users),
                                     team, users) +
        work->refetched_bytes / go_cpu_bytes_per_ns(machine, GO_DRAM, team);
    const double activations_ns = (work->read_bytes + machine->write_cost * work->written_bytes) *
                                      byte_ns(machine, moved, team, 1) +
                                  work->foreign_share * moved * machine->handover_byte_ns;
    double rereads_ns =
        work->exchanged_bytes ? work->exchanged_bytes * exchange_ns(machine, team) : 0;
    for (go_cpu_level level = GO_L1; level < GO_N_LEVELS; level++)
        if (work->reread_bytes[level])
            rereads_ns += work->reread_bytes[level] / go_cpu_bytes_per_ns(machine, level, team);
    const double arithmetic_ns = go_cpu_arithmetic_ns(machine, work);

    const double core_ns = arithmetic_ns + machine->reread_cost * rereads_ns;
    const double busy_ns =
        share * overlapped_ns(machine, work->streams, core_ns, weights_ns, activations_ns);
    const double launch_ns = machine->launch_ns + go_cpu_barriers_ns(machine, work);
    const go_bound bound = arithmetic_ns >= weights_ns + activations_ns + rereads_ns
                               ? GO_BOUND_ARITHMETIC
                               : GO_BOUND_MEMORY;
    return (go_price){ work->packing_ns + launch_ns + busy_ns, work->flops,
                       moved + work->weight_bytes, launch_ns > busy_ns ? GO_BOUND_LAUNCH : bound };
}

size_t go_cpu_model_bytes(const go_request *request)
{
    return request->weight_bytes + request->activation_bytes;
}

static go_price price_for(const go_cpu_query *query, const go_cpu_work *work)
{
    return go_cpu_price(query->machine, work, go_cpu_model_bytes(query->request));
}

double go_cpu_cost_ns(const go_cpu_query *query, const go_cpu_work *work)
{
    return price_for(query, work).cost_ns;
}

void go_cpu_accept(const go_cpu_query *query, go_kernel *kernel, const go_cpu_work *work)
{
    kernel->algorithm[0].id = query->family;
    kernel->price = price_for(query, work);
    kernel->scratch_bytes += (size_t)work->packed_bytes;
    ++*query->n_offered;
    if (query->take)
        query->take(query, kernel, work);
    else
        query->request->accept(query->request, kernel);
}

static double footprint_bytes(const go_operand *operand)
{
    const double item_bytes =
        operand->bits && operand->bits <= 4 ? 0.5 : (double)go_dtype_bytes(go_held_dtype(operand));
    return operand->buffer == GO_HANDED_ON
               ? 0
               : (double)go_access_footprint(&operand->access) * item_bytes;
}

/* A matrix that only a few rows multiply, as a decoder's keys and values are, has seldom just been
 * made. All the model's weights have then gone through the caches since it was last read. */
static bool is_cold(const go_stage *stage, int i)
{
    enum { FEW_ROWS = 8 };
    const go_type *domain = &stage->domain;
    return stage->operand[i].constant ||
           (stage->anchor == GO_OP_MATMUL && i == 1 && domain->dim[domain->rank - 2] <= FEW_ROWS);
}

void go_cpu_count_stage(go_cpu_work *work, const go_stage *stage)
{
    const double points = (double)go_type_count(&stage->domain);
    const bool picks = stage->anchor == GO_OP_GATHER || stage->anchor == GO_OP_GATHER_ELEMENTS;
    go_type anchor_types[GO_MAX_OPERANDS];
    for (int i = 0; i < stage->n_operands; i++) {
        const go_operand *operand = &stage->operand[i];
        double bytes = footprint_bytes(operand);
        if (picks && i == 0) /* Only what is picked is read. */
            bytes = fmin(bytes, points * (double)go_dtype_bytes(operand->type.dtype));
        *(is_cold(stage, i) ? &work->weight_bytes : &work->read_bytes) += bytes;
        anchor_types[i] = operand->type;
    }
    work->written_bytes += footprint_bytes(&stage->out);
    if (stage->anchor)
        work->flops += go_op_flops(stage->anchor, stage->attrs, anchor_types,
                                   go_stage_anchor_arity(stage), &stage->domain);
    for (int i = 0; i < stage->n_instrs; i++)
        work->flops += go_ops[stage->instr[i].op].n_inputs ? points : 0;
}

void go_cpu_add_work(go_cpu_work *sum, const go_cpu_work *work)
{
    for (int i = 0; i < GO_N_TERMS; i++)
        sum->count[i] += work->count[i];
    for (int i = 0; i < GO_N_LEVELS; i++)
        sum->reread_bytes[i] += work->reread_bytes[i];
    sum->weight_bytes += work->weight_bytes;
    sum->refetched_bytes += work->refetched_bytes;
    sum->read_bytes += work->read_bytes;
    sum->written_bytes += work->written_bytes;
    sum->exchanged_bytes += work->exchanged_bytes;
    sum->n_barriers += work->n_barriers;
    sum->packing_ns += work->packing_ns;
    sum->flops += work->flops;
}
