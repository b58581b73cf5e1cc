/* What the files of the primitives share, and the functions that each gives to the table. */
#ifndef GO_GRAPH_OPS_FAMILY_H
#define GO_GRAPH_OPS_FAMILY_H

#include "base/number.h"
#include "graph/element.h"
#include "graph/op.h"

/* The two functions of a go_op_info. Few of them need every argument. */
#define GO_UNUSED __attribute__((unused))
#define GO_INFER(name)                                                                             \
    go_type go_##name##_infer(GO_UNUSED go_dims *dims, GO_UNUSED go_op op,                         \
                              GO_UNUSED go_attrs attrs, GO_UNUSED const go_type *in,               \
                              GO_UNUSED int n_in)
#define GO_REFERENCE(name)                                                                         \
    void go_##name##_reference(GO_UNUSED go_op op, GO_UNUSED go_attrs attrs,                       \
                               GO_UNUSED const go_tensor *in, GO_UNUSED int n_in, go_tensor *out)
#define GO_FAMILY(name)                                                                            \
    GO_INFER(name);                                                                                \
    GO_REFERENCE(name)

GO_FAMILY(map);
GO_FAMILY(view);
GO_FAMILY(reduce);
GO_FAMILY(matmul);
GO_FAMILY(conv);
GO_FAMILY(conv_transpose);
GO_FAMILY(pool);
GO_FAMILY(concat);
GO_FAMILY(pad);
GO_FAMILY(gather);
GO_FAMILY(running);
GO_FAMILY(top_k);
GO_FAMILY(suppress);
GO_FAMILY(det);
GO_FAMILY(recur);
GO_FAMILY(gather_elements);
GO_FAMILY(gather_nd);
GO_FAMILY(scatter_elements);
GO_FAMILY(scatter_nd);
GO_FAMILY(find_true);
GO_FAMILY(unique);
GO_FAMILY(iota);
GO_FAMILY(random);
GO_FAMILY(bit_cast);

/* Checks for inference. Each fails with a message that names the primitive. */
void go_need_attrs(go_op op, go_attrs attrs, int count);
int go_need_axis(go_op op, int64_t axis, const go_type *type);
void go_need_same_dtype(go_op op, const go_type *a, const go_type *b);

/* Records that two dimensions are equal, and leaves the better known in `a`. Returns false if
 * they differ. */
bool go_match_dim(go_dims *dims, go_dim *a, go_dim b);

/* The product of the known dimensions from `first` up to `end`. */
int64_t go_extent(const go_type *type, int first, int end);

/* Elements of a buffer at even steps along each axis. */
typedef struct go_strided {
    go_type type;
    int64_t offset, stride[GO_MAX_RANK];
} go_strided;

/* A dense tensor as broadcast to `shape`, which may be its own. */
go_strided go_strided_broadcast(const go_type *type, const go_type *shape);

/* Applies a view whose result has type `out`. Returns false where a reshape needs a copy. */
bool go_strided_view(go_strided *view, go_op op, go_attrs attrs, const go_type *out);
bool go_strided_is_dense(const go_strided *view);
void go_strided_read(const go_strided *view, const void *buffer, void *dense);

/* A walk over one shape in row-major order, in rows as long as the strides allow. */
#define GO_MAX_WALKED 3
typedef struct go_walk {
    int64_t length, done;                           /* Of a row; of all the rows before it. */
    int64_t at[GO_MAX_WALKED], step[GO_MAX_WALKED]; /* For each view: its row's start and stride. */
    int rank;
    int64_t total, size[GO_MAX_RANK], index[GO_MAX_RANK], stride[GO_MAX_RANK][GO_MAX_WALKED];
} go_walk;

go_walk go_walk_start(const go_strided *views, int count);
void go_walk_next(go_walk *walk);

/* out[m][GO_PANEL] = a[m][k] * panel[k][GO_PANEL] */
#define GO_PANEL 8
void go_multiply_panel(const double *a, int64_t m, int64_t k, const double *panel, double *out);

#endif
