#include "graph/encoding.h"

#include <limits.h>

#include "base/number.h"

enum { MOST_NESTED = 16 };

bool go_only_moves(const go_node *node)
{
    const go_op op = node->op;
    return node->type.dtype == GO_F32 &&
           (go_ops[op].kind == GO_VIEW || op == GO_OP_CONCAT || op == GO_OP_PAD ||
            op == GO_OP_MAX_POOL || op == GO_OP_GATHER || op == GO_OP_GATHER_ELEMENTS ||
            op == GO_OP_GATHER_ND);
}

bool go_is_widening(const go_graph *graph, const go_node *node)
{
    return node->op == GO_OP_CAST && node->type.dtype == GO_F32 &&
           go_dtype_is_half(go_type_of(graph, node->in[0])->dtype);
}

bool go_starts_decoding(const go_graph *graph, const go_node *node)
{
    if (node->op != GO_OP_CAST)
        return false;
    const go_dtype from = go_type_of(graph, node->in[0])->dtype, to = node->type.dtype;
    return go_is_widening(graph, node) ||
           (go_dtype_is_byte(from) && (to == GO_F32 || to == GO_I32));
}

static const go_node *behind_views(const go_graph *graph, go_id id)
{
    const go_node *node = go_node_of(graph, id);
    for (int views = 0; go_ops[node->op].kind == GO_VIEW && views < MOST_NESTED; views++)
        node = go_node_of(graph, node->in[0]);
    return node;
}

static go_dtype unscaled_from(const go_graph *graph, const go_node *node)
{
    if (node->op == GO_OP_SUB)
        node = behind_views(graph, node->in[0]);
    return go_starts_decoding(graph, node) ? go_type_of(graph, node->in[0])->dtype : GO_NO_DTYPE;
}

go_dtype go_decoded_from(const go_graph *graph, go_id id)
{
    const go_node *node = behind_views(graph, id);
    if (node->op == GO_OP_CAST && !go_starts_decoding(graph, node) && node->type.dtype == GO_I32)
        node = behind_views(graph, node->in[0]);
    if (node->op != GO_OP_MUL)
        return unscaled_from(graph, node);
    go_dtype from = GO_NO_DTYPE;
    for (int i = 0; i < 2 && !go_dtype_is_byte(from); i++)
        if (go_same_shape(go_type_of(graph, node->in[i]), &node->type)) {
            const go_dtype own = unscaled_from(graph, behind_views(graph, node->in[i]));
            from = own ? own : from;
        }
    return from;
}

/* Of a table or a mask. */
static int bits_of_constant(go_graph *graph, go_id id)
{
    enum { MOST_READ = 1024 };
    const go_type *type = go_type_of(graph, id);
    if (!go_graph_is_cheap(graph, id) || go_type_count(type) > MOST_READ)
        return CHAR_BIT;
    const go_tensor *values = go_graph_value(graph, id);
    unsigned used = 1;
    for (int64_t i = 0; i < go_type_count(type); i++) {
        const int64_t value = go_tensor_int(values, i);
        used |= (unsigned)(value < 0 ? ~value : value) << (type->dtype == GO_I8);
    }
    return (int)sizeof used * CHAR_BIT - __builtin_clz(used);
}

int go_bits_of(go_graph *graph, go_id id)
{
    const go_node *node = behind_views(graph, id);
    if (go_type_count(go_type_of(graph, id)) == 1)
        return bits_of_constant(graph, id);
    if (node->op == GO_OP_GATHER)
        return bits_of_constant(graph, node->in[0]);
    return node->op == GO_OP_AND && node->type.dtype == GO_U8
               ? (int)go_min(bits_of_constant(graph, node->in[0]),
                             bits_of_constant(graph, node->in[1]))
               : CHAR_BIT;
}

go_dtype go_inherited_encoding(const go_graph *graph, const go_node *node)
{
    if (!go_only_moves(node))
        return GO_NO_DTYPE;
    go_dtype encoding = go_node_of(graph, node->in[0])->encoding;
    for (int i = 1; i < node->n_in; i++)
        if (go_type_of(graph, node->in[i])->dtype == GO_F32)
            encoding = go_common_encoding(encoding, go_node_of(graph, node->in[i])->encoding);
    return encoding;
}

static go_id copy_encoded(go_graph *to, const go_graph *from, go_id id, go_dtype encoding,
                          go_id *copies, int depth)
{
    const go_node *node = go_node_of(from, id);
    if (node->type.dtype != GO_F32 || encoding == GO_F32)
        return go_graph_copy(to, from, id, copies);
    if (go_is_widening(from, node))
        return go_cast(to, go_graph_copy(to, from, node->in[0], copies), encoding);
    if (!go_only_moves(node) || depth == MOST_NESTED)
        return go_cast(to, go_graph_copy(to, from, id, copies), encoding);
    go_id *in = GO_NEW(to->arena, go_id, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        in[i] = i && node->in[i] == node->in[i - 1]
                    ? in[i - 1]
                    : copy_encoded(to, from, node->in[i], encoding, copies, depth + 1);
    return go_emit(to, node->op, node->attrs, in, node->n_in);
}

go_id go_copy_encoded(go_graph *to, const go_graph *from, go_id id, go_dtype encoding,
                      go_id *copies)
{
    return copy_encoded(to, from, id, encoding, copies, 0);
}
