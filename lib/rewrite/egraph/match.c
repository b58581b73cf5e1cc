#include "rewrite/egraph/match.h"

#include <assert.h>
#include <math.h>
#include <string.h>

go_id go_match_id(const go_match *match, const char *name)
{
    const int index = go_names_find(match->names, name);
    assert(index >= 0);
    return (go_id)match->bound[index];
}

const go_node *go_match_node(const go_match *match, const char *name)
{
    return go_node_of(match->graph, go_match_id(match, name));
}

const go_type *go_match_type(const go_match *match, const char *name)
{
    return &go_match_node(match, name)->type;
}

/* What is still to be matched, as a list on the stack. */
typedef struct goal {
    const go_pattern *pattern;
    go_id value;
    const struct goal *next;
} goal;

typedef struct matcher {
    go_match *match;
    void (*found)(const go_match *match, void *user);
    void *user;
    int steps_left; /* Large classes multiply, so each root has a budget. */
} matcher;

static bool bind(go_match *match, int name, int64_t value)
{
    if (match->is_bound >> name & 1)
        return match->bound[name] == value;
    match->is_bound |= 1U << name;
    match->bound[name] = value;
    return true;
}

static bool variable_fits(go_match *match, const go_pattern *pattern, go_id value)
{
    const go_node *node = go_node_of(match->graph, value);
    const go_type *wanted = &pattern->type;
    if ((pattern->constant && !node->constant) || node->symbolic ||
        (wanted->dtype && wanted->dtype != node->type.dtype) ||
        (wanted->rank >= 0 && wanted->rank != node->type.rank))
        return false;
    for (int i = 0; i < wanted->rank; i++)
        if (wanted->dim[i] < 0 ? !bind(match, (int)(-1 - wanted->dim[i]), node->type.dim[i])
                               : wanted->dim[i] != node->type.dim[i])
            return false;
    return bind(match, pattern->name, value);
}

static bool number_fits(const go_match *match, double number, go_id value)
{
    const go_dtype dtype = go_type_of(match->graph, value)->dtype;
    const double wanted = dtype == GO_F32 ? (double)(float)number : number;
    double actual;
    return go_graph_scalar(match->graph, value, &actual) && actual == wanted &&
           !signbit(actual) == !signbit(wanted);
}

static bool op_fits(const go_pattern *pattern, const go_node *node)
{
    const go_attrs attrs = pattern->attrs;
    return (pattern->op ? node->op == pattern->op : go_ops[node->op].kind == pattern->op_kind) &&
           (pattern->n_in < 0 || pattern->n_in == node->n_in) &&
           (!attrs.at ||
            (attrs.count == node->attrs.count &&
             (attrs.count == 0 ||
              memcmp(attrs.at, node->attrs.at, (size_t)attrs.count * sizeof *attrs.at) == 0)));
}

/* Rules would go round for ever on a recipe, which they could unfold and fold again, and on a node
 * that is known to change nothing, like x * 1. */
static bool leads_nowhere(const go_egraph *egraph, go_id id)
{
    const go_node *node = go_node_of(egraph->graph, id);
    for (int i = 0; i < node->n_in; i++)
        if (go_egraph_operand(egraph, id, i) == go_egraph_find(egraph, id))
            return true;
    return node->constant;
}

static void pursue(matcher *m, const goal *g);

static void pursue_node(matcher *m, const go_pattern *pattern, go_id id, const goal *next)
{
    go_match *match = m->match;
    const go_node *node = go_node_of(match->graph, id);
    const uint32_t was_bound = match->is_bound;
    if (!op_fits(pattern, node) || leads_nowhere(match->egraph, id) ||
        (pattern->name >= 0 && !bind(match, pattern->name, id)))
        return;
    match->nodes[match->n_nodes++] = id;
    const bool both_ways = pattern->n_in == 2 && go_ops[node->op].commutative;
    for (int swap = 0; swap <= both_ways; swap++) {
        goal goals[GO_MAX_PATTERN_OPERANDS];
        for (int i = 0; i < pattern->n_in; i++)
            goals[i] = (goal){ pattern->in[i], go_egraph_operand(match->egraph, id, i ^ swap),
                               i + 1 < pattern->n_in ? &goals[i + 1] : next };
        pursue(m, pattern->n_in > 0 ? goals : next);
    }
    match->n_nodes--;
    match->is_bound = was_bound;
}

static void pursue(matcher *m, const goal *g)
{
    if (m->steps_left-- <= 0)
        return;
    if (!g) {
        m->found(m->match, m->user);
    } else if (g->pattern->kind == GO_PATTERN_OP) {
        GO_EACH_MEMBER (member, m->match->egraph, g->value)
            pursue_node(m, g->pattern, member, g->next);
    } else {
        const uint32_t was_bound = m->match->is_bound;
        if (g->pattern->kind == GO_PATTERN_NUMBER
                ? number_fits(m->match, g->pattern->number, g->value)
                : variable_fits(m->match, g->pattern, g->value))
            pursue(m, g->next);
        m->match->is_bound = was_bound;
    }
}

void go_match_each(go_match *match, const go_pattern *pattern,
                   void (*found)(const go_match *match, void *user), void *user)
{
    matcher m = { match, found, user, .steps_left = 1000 };
    pursue_node(&m, pattern, match->root, NULL);
}

static go_id emit(const go_match *match, const go_pattern *pattern, go_dtype dtype)
{
    if (pattern->kind == GO_PATTERN_NUMBER)
        return go_scalar(match->graph, dtype, pattern->number);
    if (pattern->kind == GO_PATTERN_VARIABLE)
        return (go_id)match->bound[pattern->name];
    go_op op = pattern->op;
    go_attrs attrs = pattern->attrs;
    if (pattern->name >= 0 && (match->is_bound >> pattern->name & 1)) {
        const go_node *labelled = go_node_of(match->graph, (go_id)match->bound[pattern->name]);
        op = op ? op : labelled->op;
        attrs = attrs.at ? attrs : labelled->attrs;
    }
    GO_REQUIRE(op && pattern->n_in > 0, "a result must name its primitives and their operands");
    GO_REQUIRE(go_ops[op].n_inputs < 0 || go_ops[op].n_inputs == pattern->n_in,
               "'%s' takes %d operands", go_ops[op].name, go_ops[op].n_inputs);
    go_id in[GO_MAX_PATTERN_OPERANDS];
    for (int i = 0; i < pattern->n_in; i++) {
        if (pattern->in[i]->kind == GO_PATTERN_NUMBER)
            continue;
        in[i] = emit(match, pattern->in[i], dtype);
        if (op != GO_OP_WHERE || i > 0)
            dtype = go_type_of(match->graph, in[i])->dtype;
    }
    for (int i = 0; i < pattern->n_in; i++)
        if (pattern->in[i]->kind == GO_PATTERN_NUMBER)
            in[i] = emit(match, pattern->in[i], dtype);
    return go_emit(match->graph, op, attrs, in, pattern->n_in);
}

go_id go_match_emit(const go_match *match, const go_pattern *pattern)
{
    return emit(match, pattern,
                match->root == GO_NONE ? GO_F32 : go_type_of(match->graph, match->root)->dtype);
}
