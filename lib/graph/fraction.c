/* A float is followed as a dimension over a number. While that number is a power of two, and the
 * dimension is small, the float is exact. After any other division, it may only be added to or
 * compared with whole numbers before it is rounded. Then it is either whole, and was exact
 * throughout, or is further from whole than its few roundings can take it. */
#include "graph/fraction.h"

#include <math.h>

#include "graph/symbolic.h"

enum { LARGEST = 1 << 21, MOST_PARTS = 1 << 12, MOST_ROUNDINGS = 4, MOST_NODES = 256 };

typedef struct fraction {
    go_dim top;
    int64_t parts;
    int roundings;
} fraction;

typedef struct follower {
    go_graph *graph;
    int nodes_left;
} follower;

static bool is_small(go_dims *dims, fraction x)
{
    return x.parts <= MOST_PARTS && x.roundings <= MOST_ROUNDINGS &&
           go_dim_nonnegative(dims, go_dim_sub(dims, LARGEST, x.top)) &&
           go_dim_nonnegative(dims, go_dim_add(dims, LARGEST, x.top));
}

static bool of_number(double value, fraction *x)
{
    *x = (fraction){ .parts = 1 };
    for (; value != floor(value) && x->parts < MOST_PARTS; x->parts *= 2)
        value *= 2;
    if (value != floor(value) || fabs(value) > LARGEST)
        return false;
    x->top = (int64_t)value;
    return true;
}

static bool combine(go_dims *dims, go_op op, fraction a, fraction b, fraction *x)
{
    const int roundings = a.roundings + b.roundings;
    if (op != GO_OP_MUL && op != GO_OP_DIV) {
        const bool sums = op == GO_OP_ADD || op == GO_OP_SUB;
        go_dim (*const join)(go_dims *, go_dim, go_dim) = op == GO_OP_ADD   ? go_dim_add
                                                          : op == GO_OP_SUB ? go_dim_sub
                                                          : op == GO_OP_MAX ? go_dim_max
                                                                            : go_dim_min;
        *x = (fraction){ join(dims, go_dim_mul(dims, a.top, b.parts),
                              go_dim_mul(dims, b.top, a.parts)),
                         a.parts * b.parts, roundings + (roundings > 0 && sums) };
        return !roundings || a.parts == 1 || b.parts == 1;
    }
    if (roundings || (op == GO_OP_DIV && !(go_dim_known(b.top) && b.top > 0)))
        return false;
    *x = op == GO_OP_MUL ? (fraction){ go_dim_mul(dims, a.top, b.top), a.parts * b.parts }
                         : (fraction){ go_dim_mul(dims, a.top, b.parts), a.parts * b.top,
                                       (b.top & (b.top - 1)) != 0 };
    return true;
}

/* Whether each operand has one element, or as many as the node. */
static bool keeps_places(const go_graph *graph, const go_node *node)
{
    for (int i = 0; i < node->n_in; i++) {
        const go_type *type = go_type_of(graph, node->in[i]);
        if (!go_type_known(type) ||
            (go_type_count(type) != 1 && go_type_count(type) != go_type_count(&node->type)))
            return false;
    }
    return node->n_in > 0;
}

static bool follow(follower *f, go_id id, int64_t index, fraction *x);

static bool follow_node(follower *f, go_id id, int64_t index, fraction *x)
{
    go_dims *dims = f->graph->dims;
    const go_node *node = go_node_of(f->graph, id);
    index = go_type_count(&node->type) == 1 ? 0 : index;
    if (node->constant)
        return go_graph_is_cheap(f->graph, id) &&
               of_number(go_tensor_real(go_graph_value(f->graph, id), index), x);
    if (!go_dtype_is_float(node->type.dtype)) {
        const go_dim *elements = go_symbolic_elements(f->graph, id);
        *x = (fraction){ elements ? elements[index] : 0, 1 };
        return elements;
    }
    if (node->op == GO_OP_CONCAT && node->attrs.at[0] == 0) {
        const go_id *part = node->in;
        for (; index >= go_type_count(go_type_of(f->graph, *part)); part++)
            index -= go_type_count(go_type_of(f->graph, *part));
        return follow(f, *part, index, x);
    }
    fraction a, b;
    if (go_dtype_is_half(node->type.dtype) || !keeps_places(f->graph, node) ||
        !follow(f, node->in[0], index, &a))
        return false;
    switch (node->op) {
    case GO_OP_CAST:
    case GO_OP_RESHAPE:
        return *x = a, true;
    case GO_OP_FLOOR:
    case GO_OP_CEIL:
        a.top = go_dim_add(dims, a.top, node->op == GO_OP_CEIL ? a.parts - 1 : 0);
        return *x = (fraction){ go_dim_div(dims, a.top, a.parts), 1 }, true;
    case GO_OP_ADD:
    case GO_OP_SUB:
    case GO_OP_MAX:
    case GO_OP_MIN:
    case GO_OP_MUL:
    case GO_OP_DIV:
        return follow(f, node->in[1], index, &b) && combine(dims, node->op, a, b, x);
    default:
        return false;
    }
}

static bool follow(follower *f, go_id id, int64_t index, fraction *x)
{
    return --f->nodes_left >= 0 && go_type_known(go_type_of(f->graph, id)) &&
           follow_node(f, id, index, x) && is_small(f->graph->dims, *x);
}

bool go_whole_part_of(go_graph *graph, go_id id, int64_t index, go_dim *whole)
{
    fraction x;
    if (!follow(&(follower){ graph, MOST_NODES }, id, index, &x) ||
        (x.parts > 1 && !go_dim_nonnegative(graph->dims, x.top)))
        return false;
    *whole = go_dim_div(graph->dims, x.top, x.parts);
    return true;
}
