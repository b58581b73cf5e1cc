/* How a value lies in memory, if a plan stores it at all.
 *
 * A graph computes in float32 where its model says float16 or bfloat16. The model's type lives on
 * as the value's encoding. Quantised values are spelled out in maps, as (cast - zero) * scale, and
 * a reader may do that decoding as it loads. */
#ifndef GO_GRAPH_ENCODING_H
#define GO_GRAPH_ENCODING_H

#include "graph/graph.h"

/* Whether each element of the node's float32 result is an element of a float32 operand. */
bool go_only_moves(const go_node *node);

/* Whether the node casts a half type to float32, which a load can do. */
bool go_is_widening(const go_graph *graph, const go_node *node);

/* Whether the node casts bytes or halves to the float32 or int32 that contractions take. */
bool go_starts_decoding(const go_graph *graph, const go_node *node);

/* The type of the value that `id` decodes, through any views; or GO_NO_DTYPE. */
go_dtype go_decoded_from(const go_graph *graph, go_id id);

/* How many bits hold any element of a value in bytes, by the way that it is made. Fewer than 8 have
 * the signedness of its type. */
int go_bits_of(go_graph *graph, go_id id);

/* The encoding of a mixture of values in these two. */
static inline go_dtype go_common_encoding(go_dtype a, go_dtype b)
{
    return a == b ? a : GO_F32;
}

/* What a node that only moves elements has from its operands; otherwise GO_NO_DTYPE. */
go_dtype go_inherited_encoding(const go_graph *graph, const go_node *node);

/* go_graph_copy() for a constant, in the type `encoding`. Where it can, the recipe moves the halves
 * that the model holds, and never widens them. */
go_id go_copy_encoded(go_graph *to, const go_graph *from, go_id id, go_dtype encoding,
                      go_id *copies);

#endif
