/* From a kernel's work to its time. doc/cost-model.md explains the formulas. */
#include "backends/cpu/cost/price.h"

#include <math.h>

enum { TASKS_PER_THREAD = 4 };

/* A task should outlast by far the cost of claiming it and starting cold. */
static const double least_task_ns = 8000;

/* The share of a working set that a cache still holds when it is next read. */
static double hit_rate(double bytes, double cache_bytes)
{
    const double fullness = bytes / cache_bytes;
    return 1 / (1 + fullness * fullness * fullness);
}

/* Reading a byte of a working set that all threads share out, and that is no nearer than L2. */
static double byte_ns(const go_cpu_machine *machine, double bytes, int threads)
{
    const double l2 = hit_rate(bytes / threads, machine->cache_bytes[GO_L2]);
    const double l3 = fmax(hit_rate(bytes, machine->cache_bytes[GO_L3]), l2);
    const double *rate = machine->bytes_per_ns;
    return l2 / rate[GO_L2] + (l3 - l2) / rate[GO_L3] + (1 - l3) / rate[GO_DRAM];
}

go_cpu_level go_cpu_level_of(const go_cpu_machine *machine, double bytes)
{
    if (bytes <= machine->cache_bytes[GO_L1])
        return GO_L1;
    if (bytes <= machine->cache_bytes[GO_L2])
        return GO_L2;
    return bytes * machine->threads <= machine->cache_bytes[GO_L3] ? GO_L3 : GO_DRAM;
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
static double overlapped_ns(const go_cpu_machine *machine, double core_ns, double weights_ns,
                            double activations_ns)
{
    const double memory_ns = weights_ns + activations_ns;
    if (memory_ns <= 0)
        return core_ns;
    const double exposed =
        (machine->exposed_weights * weights_ns + machine->exposed_activations * activations_ns) /
        memory_ns;
    const double hidden_ns = machine->hidden_cost * memory_ns;
    return fmin(core_ns + memory_ns, fmax(core_ns, hidden_ns) + exposed * fmin(core_ns, hidden_ns));
}

go_price go_cpu_price(const go_cpu_machine *machine, const go_cpu_work *work, size_t model_bytes)
{
    const int64_t n_tasks = go_max(work->n_tasks, 1);
    const int threads = (int)go_min(machine->threads, n_tasks);
    const double waves =
        (double)go_ceil_div(n_tasks, threads) + (threads > 1 ? machine->straggling : 0);
    const double share = waves / (double)n_tasks;
    const double moved = work->read_bytes + work->written_bytes;

    const double weights_ns =
        work->weight_bytes *
        byte_ns(machine, fmax((double)model_bytes, moved + work->weight_bytes), threads);
    const double activations_ns = (work->read_bytes + machine->write_cost * work->written_bytes) *
                                  byte_ns(machine, moved, threads);
    double rereads_ns = 0;
    for (int level = 0; level < GO_N_LEVELS; level++)
        rereads_ns += work->reread_bytes[level] / machine->bytes_per_ns[level];
    const double arithmetic_ns = go_cpu_arithmetic_ns(machine, work);

    const double core_ns = arithmetic_ns + machine->reread_cost * rereads_ns;
    const double busy_ns = share * overlapped_ns(machine, core_ns, weights_ns, activations_ns);
    const double launch_ns =
        machine->launch_ns + (threads > 1 ? (1 + work->n_barriers) * machine->barrier_ns : 0);
    const go_bound bound = arithmetic_ns >= weights_ns + activations_ns + rereads_ns
                               ? GO_BOUND_ARITHMETIC
                               : GO_BOUND_MEMORY;
    return (go_price){ launch_ns + busy_ns, work->flops, moved + work->weight_bytes,
                       launch_ns > busy_ns ? GO_BOUND_LAUNCH : bound };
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
    ++*query->n_offered;
    if (query->take)
        query->take(query, kernel, work);
    else
        query->request->accept(query->request, kernel);
}

void go_cpu_accept_split(const go_cpu_query *query, const go_kernel *body, go_algorithm algorithm,
                         go_cpu_work *work, int64_t most_tasks)
{
    go_kernel kernel = *body;
    for (int s = 0; s < body->n_stages; s++) {
        go_cpu_count_stage(work, body->stage[s]);
        kernel.algorithm[s] = algorithm;
    }
    const int threads = query->machine->threads;
    work->n_tasks = 1;
    const double alone_ns = go_cpu_cost_ns(query, work);
    if (threads > 1 && most_tasks > 1) {
        const double waves = fmin(alone_ns / threads / least_task_ns, TASKS_PER_THREAD);
        const int64_t most_waves = go_min((int64_t)waves, most_tasks / threads);
        work->n_tasks = go_min(go_max(most_waves, 1) * threads, most_tasks);
        if (go_cpu_cost_ns(query, work) >= alone_ns)
            work->n_tasks = 1;
    }
    kernel.algorithm[0].param[0] = (int)work->n_tasks;
    go_cpu_accept(query, &kernel, work);
}

static double footprint_bytes(const go_operand *operand)
{
    return operand->buffer == GO_HANDED_ON ? 0
                                           : (double)go_access_footprint(&operand->access) *
                                                 (double)go_dtype_bytes(operand->type.dtype);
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
        *(operand->constant ? &work->weight_bytes : &work->read_bytes) += bytes;
        anchor_types[i] = operand->type;
    }
    work->written_bytes += footprint_bytes(&stage->out);
    if (stage->anchor)
        work->flops += go_op_flops(stage->anchor, stage->attrs, anchor_types,
                                   stage->n_anchor_operands, &stage->domain);
    for (int i = 0; i < stage->n_instrs; i++)
        work->flops += go_ops[stage->instr[i].op].n_inputs ? points : 0;
}
