/* Choosing the nodes to claim, and grouping them.
 *
 * A group must hold every path between two of its nodes, or ONNX Runtime only logs an error and
 * runs the model itself. So a node's depth is the most unclaimed nodes on any path to it, and the
 * claimed nodes of one depth are a group. */
#include "plugin.h"

/* An older ONNX Runtime gives groups in different graphs one name, and then fails to load. */
enum { FIRST_WITH_SUBGRAPHS = 25 };

typedef struct survey {
    pool memory;
    const OrtLogger *logger;
    const OrtGraph *graph;
    const OrtNode **nodes; /* In topological order. */
    size_t n_nodes, n_ids;
    size_t *depth_after; /* By node id: the least depth of a reader. */
    size_t *group;       /* By place: one more than the depth, or 0 if it is not claimed. */
    size_t n_groups, n_left;
    bool is_subgraph;
} survey;

static OrtStatus *deepen(survey *s, const OrtNode *node, value_role role, size_t *depth)
{
    value_list inputs = { 0 };
    TRY(node_values(&s->memory, node, role, &inputs));
    for (size_t i = 0; i < inputs.count; i++) {
        const OrtNode *producer = NULL;
        bool outer;
        size_t id;
        if (!inputs.at[i])
            continue;
        TRY(ort->ValueInfo_IsFromOuterScope(inputs.at[i], &outer));
        s->is_subgraph |= outer; /* ONNX Runtime 1.23 shows no graph's parent. */
        if (!outer)
            TRY(ort->ValueInfo_GetValueProducer(inputs.at[i], &producer, NULL));
        if (!producer)
            continue;
        TRY(ort->Node_GetId(producer, &id));
        if (id < s->n_ids && s->depth_after[id] > *depth)
            *depth = s->depth_after[id];
    }
    return NULL;
}

static OrtStatus *can_claim(survey *s, const OrtNode *node, bool *claimed)
{
    const char *provider, *name, *op;
    TRY(ort->Node_GetEpName(node, &provider));
    TRY(ort->Node_GetName(node, &name));
    TRY(ort->Node_GetOperatorType(node, &op));
    if (provider && *provider)
        return NULL;
    OrtStatus *refusal = check_node(s->graph, node);
    *claimed = !refusal;
    if (refusal)
        plugin_log(s->logger, s->n_left++ ? ORT_LOGGING_LEVEL_INFO : ORT_LOGGING_LEVEL_WARNING,
                   "graphopt leaves the %s node '%s' to other providers: %s", op, name,
                   ort->GetErrorMessage(refusal));
    ort->ReleaseStatus(refusal);
    return NULL;
}

static OrtStatus *place_nodes(survey *s)
{
    size_t *ids;
    TAKE(&s->memory, ids, s->n_nodes);
    for (size_t i = 0; i < s->n_nodes; i++) {
        TRY(ort->Node_GetId(s->nodes[i], &ids[i]));
        s->n_ids = ids[i] < s->n_ids ? s->n_ids : ids[i] + 1;
    }
    TAKE(&s->memory, s->depth_after, s->n_ids);
    TAKE(&s->memory, s->group, s->n_nodes);
    for (size_t i = 0; i < s->n_nodes; i++) {
        size_t depth = 0;
        bool claimed = false;
        TRY(deepen(s, s->nodes[i], NODE_INPUTS, &depth));
        TRY(deepen(s, s->nodes[i], NODE_IMPLICIT_INPUTS, &depth));
        TRY(can_claim(s, s->nodes[i], &claimed));
        s->depth_after[ids[i]] = depth + !claimed;
        s->group[i] = claimed ? depth + 1 : 0;
        s->n_groups = s->group[i] > s->n_groups ? s->group[i] : s->n_groups;
    }
    return NULL;
}

static OrtStatus *claim(survey *s, OrtEpGraphSupportInfo *info)
{
    const OrtNodeFusionOptions options = { PLUGIN_API_VERSION, .drop_constant_initializers = true };
    const OrtNode **members, *parent;
    TRY(ort->Graph_GetParentNode(s->graph, &parent));
    s->is_subgraph = parent;
    TRY(graph_nodes(&s->memory, s->graph, &s->nodes, &s->n_nodes));
    TRY(place_nodes(s));
    if (s->is_subgraph && ort_minor_version < FIRST_WITH_SUBGRAPHS) {
        plugin_log(s->logger, ORT_LOGGING_LEVEL_WARNING,
                   "graphopt leaves a subgraph to other providers: that needs ONNX Runtime 1.%d",
                   FIRST_WITH_SUBGRAPHS);
        return NULL;
    }
    TAKE(&s->memory, members, s->n_nodes);
    for (size_t group = 1; group <= s->n_groups; group++) {
        size_t count = 0;
        for (size_t i = 0; i < s->n_nodes; i++)
            if (s->group[i] == group)
                members[count++] = s->nodes[i];
        if (count)
            TRY(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(info, members, count, &options));
    }
    if (s->n_left > 1)
        plugin_log(s->logger, ORT_LOGGING_LEVEL_WARNING,
                   "graphopt leaves %zu of %zu nodes to other providers; the INFO log lists them",
                   s->n_left, s->n_nodes);
    return NULL;
}

OrtStatus *claim_nodes(const OrtLogger *logger, const OrtGraph *graph, OrtEpGraphSupportInfo *info)
{
    survey s = { .logger = logger, .graph = graph };
    OrtStatus *status = claim(&s, info);
    pool_free(&s.memory);
    return status;
}
