/* `stored_bytes` is the data behind a constant. `effort` is the bytes and the operations along the
 * dearest path to it. Neither is a sum over operands, which would count shared ones many times. */
#include "graph/budget.h"

#include <math.h>

/* The spare amounts allow the masks and position tables of long sequences. The multiples allow
 * widening quantised weights, and multiplying weights together. */
static const double spare_bytes = 0x1p28, bytes_per_stored_byte = 32;
static const double spare_flops = 0x1p33, flops_per_stored_byte = 1024;
static const double cheap_effort = 0x1p27;

/* A mask of more elements is left to the kernels that read it, which need not store it. */
enum { LARGEST_STORED_MASK = 1024 };

bool go_compares_all_pairs(const go_graph *graph, const go_node *node)
{
    if (node->op != GO_OP_LE && node->op != GO_OP_LT)
        return false;
    const go_type *a = go_type_of(graph, node->in[0]), *b = go_type_of(graph, node->in[1]);
    const int64_t count = go_type_count(&node->type);
    return a->dtype == GO_F32 && go_type_count(a) < count && go_type_count(b) < count;
}

bool go_weigh_constant(const go_graph *graph, go_node *node)
{
    double bytes = (double)go_type_bytes(&node->type);
    node->stored_bytes = node->n_in ? 0 : bytes;
    node->effort = 0;
    go_type in[2] = { 0 };
    for (int i = 0; i < node->n_in; i++) {
        const go_node *operand = go_node_of(graph, node->in[i]);
        node->stored_bytes = node->op == GO_OP_CONCAT
                                 ? node->stored_bytes + operand->stored_bytes
                                 : fmax(node->stored_bytes, operand->stored_bytes);
        node->effort = fmax(node->effort, operand->effort);
        /* A const is read where it lies, and a view has to be written out first. */
        if (operand->op != GO_OP_CONST || go_ops[node->op].kind == GO_REDUCE)
            bytes = fmax(bytes, (double)go_type_bytes(&operand->type));
        if (i < GO_COUNT(in))
            in[i] = operand->type;
    }
    if (!node->n_in || go_ops[node->op].kind == GO_VIEW)
        return true;
    if (go_type_count(&node->type) > LARGEST_STORED_MASK && go_compares_all_pairs(graph, node))
        return false;
    const double flops = go_op_flops(node->op, node->attrs, in, node->n_in, &node->type);
    node->effort += bytes + flops;
    return bytes <= spare_bytes + bytes_per_stored_byte * node->stored_bytes &&
           flops <= spare_flops + flops_per_stored_byte * node->stored_bytes;
}

bool go_graph_is_cheap(const go_graph *graph, go_id id)
{
    const go_node *node = go_node_of(graph, id);
    return node->constant && node->effort + (double)go_type_bytes(&node->type) <= cheap_effort;
}
