/* The driver's double: graphs, and kernels that may start early. Of the nodes that could run next,
 * the one that was added last does, so an edge that is missing gives a wrong answer. */
#include "cuda/doubles/driver.h"

#define MOST_EDGES 8 /* Into one node. */
#define FIRST_OVERLAPPING_ARCH 90

typedef struct node {
    CUgraphNode handle;
    tasks work;
    bool is_kernel, starts_early;
    int n_before, before[MOST_EDGES];
} node;

typedef struct graph {
    object object;
    CUgraph source; /* Of one that is ready to launch. */
    node *nodes;
    int count;
} graph;

static void clear_graph(object *dead)
{
    const graph *g = (graph *)dead;
    for (int i = 0; i < g->count; i++)
        clear_tasks(&g->nodes[i].work);
    free(g->nodes);
}

static void copy_tasks(tasks *to, const tasks *from)
{
    for (const task *each = from->first; each; each = each->next)
        append_task(to, each->work, each->data, each->size_bytes);
}

static node *new_node(graph *g, tasks work)
{
    static uintptr_t serial;
    if (!(g->nodes = realloc(g->nodes, (size_t)(g->count + 1) * sizeof *g->nodes)))
        abort();
    g->nodes[g->count] = (node){ (CUgraphNode)++serial, work };
    return &g->nodes[g->count++];
}

static node *find_node(const graph *g, CUgraphNode handle)
{
    for (int i = g->count - 1; i >= 0; i--)
        if (g->nodes[i].handle == handle)
            return &g->nodes[i];
    return NULL;
}

CUgraph graph_of_chain(tasks *list)
{
    graph *made = new_object(GRAPH, sizeof *made, clear_graph);
    new_node(made, *list);
    *list = (tasks){ 0 };
    return made->object.handle;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags)
{
    CALL(IN_CONTEXT | FALLIBLE);
    REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
    *phGraph = ((object *)new_object(GRAPH, sizeof(graph), clear_graph))->handle;
    return CUDA_SUCCESS;
}

static CUresult join(const graph *g, const node *from, node *to)
{
    REQUIRE(from && to && from != to && to->n_before < MOST_EDGES, CUDA_ERROR_INVALID_VALUE);
    for (int i = 0; i < to->n_before; i++)
        REQUIRE(&g->nodes[to->before[i]] != from, CUDA_ERROR_INVALID_VALUE);
    to->before[to->n_before++] = (int)(from - g->nodes);
    return CUDA_SUCCESS;
}

static CUresult add_node(CUgraphNode *handle, graph *g, const CUgraphNode *before, size_t count,
                         tasks work, bool is_kernel)
{
    node *added = new_node(g, work);
    added->is_kernel = is_kernel;
    *handle = added->handle;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = join(g, find_node(g, before[i]), added);
    return result;
}

/* A node is held to the rules of a launch, and its parameters are copied at once. */
static CUresult work_of_kernel(const CUDA_KERNEL_NODE_PARAMS *p, tasks *work)
{
    diverted = work;
    const CUresult result =
        cuLaunchKernel(p->func, p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX, p->blockDimY,
                       p->blockDimZ, p->sharedMemBytes, NULL, p->kernelParams, p->extra);
    diverted = NULL;
    return result;
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    CALL(IN_CONTEXT);
    graph *g = find_object(GRAPH, hGraph);
    REQUIRE(g, CUDA_ERROR_INVALID_VALUE);
    tasks work = { 0 };
    const CUresult result = work_of_kernel(nodeParams, &work);
    return result ? result : add_node(phGraphNode, g, dependencies, numDependencies, work, true);
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies, size_t numDependencies,
                                   CUevent event)
{
    CALL(IN_CONTEXT);
    graph *g = find_object(GRAPH, hGraph);
    REQUIRE(g && find_object(EVENT, event), CUDA_ERROR_INVALID_VALUE);
    tasks work = { 0 };
    diverted = &work;
    const CUresult result = cuEventRecord(event, NULL);
    diverted = NULL;
    return result ? result : add_node(phGraphNode, g, dependencies, numDependencies, work, false);
}

#if CUDA_VERSION >= 12030
CUresult cuGraphAddDependencies_v2(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    static const CUgraphEdgeData ordinary, early = {
        .from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
        .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC,
    };
    CALL(IN_CONTEXT | FALLIBLE);
    const graph *g = find_object(GRAPH, hGraph);
    REQUIRE(g && go_double_setting("GO_DOUBLE_DRIVER", CUDA_VERSION) >= 12030,
            CUDA_ERROR_INVALID_VALUE);
    for (size_t i = 0; i < numDependencies; i++) {
        node *first = find_node(g, from[i]), *second = find_node(g, to[i]);
        const CUresult result = join(g, first, second);
        if (result != CUDA_SUCCESS)
            return result;
        if (!edgeData || !memcmp(&edgeData[i], &ordinary, sizeof ordinary))
            continue;
        REQUIRE(!memcmp(&edgeData[i], &early, sizeof early) && first->is_kernel &&
                    second->is_kernel && device_arch() >= FIRST_OVERLAPPING_ARCH,
                CUDA_ERROR_INVALID_VALUE);
        second->starts_early = true;
    }
    return CUDA_SUCCESS;
}
#endif

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    CALL(IN_CONTEXT);
    for (unsigned i = 0; i < config->numAttrs; i++) {
        REQUIRE(config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                    device_arch() >= FIRST_OVERLAPPING_ARCH,
                CUDA_ERROR_INVALID_VALUE);
        go_double.early_launches += config->attrs[i].value.programmaticStreamSerializationAllowed;
    }
    return cuLaunchKernel(f, config->gridDimX, config->gridDimY, config->gridDimZ,
                          config->blockDimX, config->blockDimY, config->blockDimZ,
                          config->sharedMemBytes, config->hStream, kernelParams, extra);
}

/* The last node that is not made yet and whose predecessors all are; or NULL. */
static const node *next_node(const graph *from, const bool *is_made)
{
    for (int i = from->count - 1; i >= 0; i--) {
        bool can_run = !is_made[i];
        for (int k = 0; k < from->nodes[i].n_before; k++)
            can_run &= is_made[from->nodes[i].before[k]];
        if (can_run)
            return &from->nodes[i];
    }
    return NULL;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    CALL(IN_CONTEXT | FALLIBLE | UNSAFE);
    const graph *from = find_object(GRAPH, hGraph);
    REQUIRE(from && flags == 0, CUDA_ERROR_INVALID_VALUE);
    graph *made = new_object(GRAPH_EXEC, sizeof *made, clear_graph);
    made->source = hGraph;
    bool *is_made = calloc((size_t)from->count + 1, sizeof *is_made);
    if (!is_made)
        abort();
    for (const node *next; (next = next_node(from, is_made)); is_made[next - from->nodes] = true) {
        node *copy = new_node(made, (tasks){ 0 });
        *copy = (node){ next->handle, { 0 }, next->is_kernel, next->starts_early };
        copy_tasks(&copy->work, &next->work);
    }
    free(is_made);
    const bool has_a_cycle = made->count < from->count;
    if (has_a_cycle)
        free_object(made);
    REQUIRE(!has_a_cycle, CUDA_ERROR_INVALID_VALUE);
    *phGraphExec = made->object.handle;
    go_double.instantiations++;
    return CUDA_SUCCESS;
}

/* A node's handle dies with the graph that it was added to. */
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    CALL(IN_CONTEXT);
    const graph *ready = find_object(GRAPH_EXEC, hGraphExec);
    REQUIRE(ready && find_object(GRAPH, ready->source), CUDA_ERROR_INVALID_VALUE);
    node *changed = find_node(ready, hNode);
    REQUIRE(changed && changed->is_kernel, CUDA_ERROR_INVALID_VALUE);
    tasks work = { 0 };
    const CUresult result = work_of_kernel(nodeParams, &work);
    if (result != CUDA_SUCCESS)
        return result;
    clear_tasks(&changed->work);
    changed->work = work;
    go_double.node_updates++;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    CALL(IN_CONTEXT | FALLIBLE);
    const graph *ready = find_object(GRAPH_EXEC, hGraphExec);
    REQUIRE(ready, CUDA_ERROR_INVALID_VALUE);
    for (int i = 0; i < ready->count; i++) {
        const CUresult result = replay(hStream, &ready->nodes[i].work);
        if (result != CUDA_SUCCESS)
            return result;
        go_double.early_launches += ready->nodes[i].starts_early;
    }
    go_double.graph_launches++;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    return destroy_object(GRAPH, hGraph);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return destroy_object(GRAPH_EXEC, hGraphExec);
}
