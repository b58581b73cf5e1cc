/* A graph of primitives: an append-only, hash-consed store of terms. A node's operands come before
 * it. Importers and rewrite rules both add to it, and the e-graph groups its nodes into classes. */
#ifndef GO_GRAPH_GRAPH_H
#define GO_GRAPH_GRAPH_H

#include "base/table.h"
#include "graph/op.h"

typedef int go_id; /* A node, and so its value. */
#define GO_NONE (-1)

/* A sorted set of small integers. The array is never changed, so sets share it. */
typedef struct go_set {
    const int *at;
    int count;
} go_set;

typedef GO_VEC(go_set) go_sets;

go_set go_set_of(go_arena *arena, int member);
go_set go_set_union(go_arena *arena, go_set a, go_set b);
go_set go_set_union_all(go_arena *arena, const go_set *sets, int count); /* In n log n. */
bool go_set_has(go_set set, int member);

/* A node never moves. Only `sources` and `encoding` change after it is made. */
typedef struct go_node {
    go_op op;
    int n_in;
    const go_id *in;
    go_attrs attrs;
    go_type type;
    /* Computed before any run: a const, or a node whose operands are all constant and which is
     * within the budget of graph/budget.h. A constant that is not a const is a recipe, which nobody
     * computes until it is needed. */
    bool constant;
    /* A const of int64 that holds go_dim handles, or a node computed from such consts alone: it
     * depends on the inputs' shapes and not on their data. Never `constant`. */
    bool symbolic;
    bool mapped;      /* A const whose data lies in a go_file_map() mapping. */
    const void *data; /* A const's elements, row-major. They may be unaligned. */
    /* Equal for the same recipe in any graph lowered from the same model. Small consts are known by
     * their bytes, and large ones by their address. */
    uint64_t fingerprint;
    go_set sources; /* The source nodes whose work this does. */
    int rule;       /* The rule that made it, as the search numbers them; GO_NONE if imported. */
    /* For a float32 value: a half type that it may be stored in, because the model rounds it so;
     * GO_F32 if it may not; or GO_NO_DTYPE where nothing has said. See graph/encoding.h. */
    go_dtype encoding;
    /* Private to the graph. */
    bool borrowed;
    uint8_t exact_halves[2]; /* Of all of it, and of a sample. See graph/halves.h. */
    unsigned looks;          /* See graph/sample.h. */
    const go_tensor *value;
    go_ints room_for_sources;
    double stored_bytes, effort; /* Of a constant; see budget.c. */
} go_node;

typedef struct go_graph {
    go_arena *arena;
    go_dims *dims;
    GO_VEC(go_node *) nodes;
    go_ints inputs, outputs; /* Node ids. A value may be several outputs. */
    /* Given to every node that is made. A node that is found instead gains `sources` too, unless
     * it is a leaf or `rule` is set. */
    go_set sources;
    int rule;
    go_table interned;
} go_graph;

go_graph *go_graph_new(go_arena *arena);

static inline const go_node *go_node_of(const go_graph *graph, go_id id)
{
    return graph->nodes.at[id];
}

static inline const go_type *go_type_of(const go_graph *graph, go_id id)
{
    return &graph->nodes.at[id]->type;
}

go_id go_input(go_graph *graph, const go_type *type);
void go_output(go_graph *graph, go_id value);

/* Consts. go_const() copies the data. go_const_borrowed() keeps the pointer and reads nothing of
 * a large tensor, so the data must outlive the graph and every plan made from it. */
go_id go_const(go_graph *graph, const go_type *type, const void *data);
go_id go_const_borrowed(go_graph *graph, const go_type *type, const void *data, bool mapped);
go_id go_scalar(go_graph *graph, go_dtype dtype, double value); /* Rank 0. */

/* A value of a stated type that we cannot compute: output `which` of source node `source`. */
go_id go_opaque(go_graph *graph, const go_type *type, int source, int which, const go_id *in,
                int n_in);

/* Infers the type, and returns the node, which may be an old one. A view or cast that changes
 * nothing, and a concat of one operand, return their operand. A result or an operand that is known
 * to have no elements becomes a const, and so does shape arithmetic from which the symbols drop
 * out. */
go_id go_emit(go_graph *graph, go_op op, go_attrs attrs, const go_id *in, int n_in);

/* Short forms of go_emit(). */
go_id go_unary(go_graph *graph, go_op op, go_id x);
go_id go_binary(go_graph *graph, go_op op, go_id a, go_id b);
go_id go_where(go_graph *graph, go_id condition, go_id a, go_id b);
go_id go_cast(go_graph *graph, go_id x, go_dtype dtype);
go_id go_reshape(go_graph *graph, go_id x, const go_dim *dim, int rank);
go_id go_expand(go_graph *graph, go_id x, const go_dim *dim, int rank);
go_id go_transpose(go_graph *graph, go_id x, const int64_t *perm);
go_id go_slice_axis(go_graph *graph, go_id x, go_slice slice);
go_id go_reduce(go_graph *graph, go_op op, go_id x, uint32_t axes);
go_id go_concat(go_graph *graph, const go_id *in, int n_in, int axis);

/* The elements of a constant or symbolic node, computed now and kept with the graph; NULL for any
 * other. A symbolic one gives int64 go_dim values, or NULL where they cannot be worked out. Meant
 * for shapes and scalars: weights go through go_evaluate(). */
const go_tensor *go_graph_value(go_graph *graph, go_id id);

/* Whether `id` is a constant that planning can afford to compute. Ask this before go_graph_value()
 * wherever the elements would only make a plan better. */
bool go_graph_is_cheap(const go_graph *graph, go_id id);

/* Whether `id` is a cheap constant with one element, and if so that element. */
bool go_graph_scalar(go_graph *graph, go_id id, double *value);

/* Adds to a node's sources, with no copy where they follow those that it has. */
void go_graph_add_sources(go_graph *graph, go_id id, go_set more);

/* Copies `id` and all that it needs from one graph to another, with sources and rules. `copies`
 * has an entry for each node of `from`: its copy, or GO_NONE. Entries set beforehand are obeyed.
 * Borrowed data stays borrowed. Dimensions must be known, or the graphs share their table. */
go_id go_graph_copy(go_graph *to, const go_graph *from, go_id id, go_id *copies);

#endif
