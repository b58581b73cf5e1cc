/* What an importer sees. An importer lowers one ONNX node to primitives in `im->graph`, and settles
 * all that depends on the opset and on defaults. It never needs to name its node in a message.
 *
 *     static void import_leaky_relu(go_import *im)
 *     {
 *         const go_id x = go_in(im, 0);
 *         go_out(im, 0, go_where(im->graph, go_op2(im, GO_OP_LT, x, go_like(im, x, 0)), ...));
 *     }
 *
 * Dimensions may be symbolic. An importer may be called several times for one node, and may be left
 * at any call marked "asks", so it keeps no state of its own. */
#ifndef GO_ONNX_IMPORT_H
#define GO_ONNX_IMPORT_H

#include "graph/graph.h"

typedef struct go_import {
    go_graph *graph;
    go_dims *dims;
    go_arena *arena; /* For scratch. */
    const char *op;  /* "Conv" */
    int opset;
    int variant;     /* From the importer's table entry. */
    int n_in, n_out; /* Counting those that are left out with an empty name. */
    struct go_importing *state;
} go_import;

typedef struct go_importer {
    const char *op; /* With its domain: "Conv", "com.microsoft.Gelu". */
    void (*import)(go_import *im);
    int variant; /* Tells apart operators that share a function; often a go_op. */
    /* Every attribute that the operator has had, with the opsets of those that came or went:
     * "mode scales>=7<9". A node with any other is invalid. */
    const char *attrs;
    /* Set only for an extension: an operator of some runtime's own, which gains attributes and
     * inputs with no new version. So one that is not listed is unsupported, and not invalid.
     * "query key -cache ..." names the inputs, with a dash before one that is not built, and dots
     * for any number more. In `attrs`, "mode=0" is built for that value alone. */
    const char *inputs;
} go_importer;

/* Each family's file has a table that ends with { NULL }, and is named in table.c. */
#define GO_IMPORTERS(family)                                                                       \
    extern const go_importer go_import_##family[];                                                 \
    const go_importer go_import_##family[]

/* Inputs and outputs. go_in() fails if the input is left out. Setting an output that the node does
 * not have does nothing; leaving out one that it has makes the node unsupported. */
bool go_has_in(const go_import *im, int i);
go_id go_in(const go_import *im, int i);
const go_type *go_in_type(const go_import *im, int i);
bool go_has_out(const go_import *im, int i);
void go_out(go_import *im, int i, go_id value);

/* Attributes. They fail on one of another kind. An absent list has count 0.
 *
 * A node is unsupported if its importer returns without having read one of its attributes. Asking
 * whether it has one is not reading it. */
typedef struct go_reals {
    const double *at;
    int count;
} go_reals;
typedef struct go_strings {
    const char *const *at;
    int count;
} go_strings;

bool go_has_attr(const go_import *im, const char *name);
int64_t go_attr_int(const go_import *im, const char *name, int64_t otherwise);
int64_t go_attr_required(const go_import *im, const char *name); /* An integer. */
double go_attr_real(const go_import *im, const char *name, double otherwise);
const char *go_attr_string(const go_import *im, const char *name, const char *otherwise);
go_attrs go_attr_ints(const go_import *im, const char *name);
go_reals go_attr_reals(const go_import *im, const char *name);
go_strings go_attr_strings(const go_import *im, const char *name);
go_id go_attr_tensor(go_import *im, const char *name); /* A const, or GO_NONE. */

/* Counts as reading an attribute, which cannot change the result of this node. */
void go_ignore_attr(const go_import *im, const char *name);

/* Which of `choices`, a list that ends with NULL, a string attribute is; 0 if it is absent. */
int go_attr_choice(const go_import *im, const char *name, const char *const *choices);
#define GO_CHOICES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* An element type. One that we cannot compute in makes the node unsupported. */
go_dtype go_attr_dtype(go_import *im, const char *name, go_dtype otherwise);

/* The node is valid, but we cannot compute it. Its outputs become opaque, and the reason completes
 * "cannot run Conv with ...". For an invalid node, use GO_REQUIRE(). */
_Noreturn void go_unsupported(go_import *im, const char *format, ...) GO_PRINTF(2);

/* Asks for the elements of any value, be it an input or one that the importer has just made. If
 * only a run can give them, the node waits for a later part (or is opaque, where nothing is run),
 * and a plan is made for each answer. So ask for shapes, axes and counts, and never for data: an
 * operator such as NonZero computes a padded result and a count, asks for the count, and slices. */
const go_tensor *go_ask(go_import *im, go_id value);

/* Ask for input `i`: its one element, or all its elements. */
int64_t go_ask_int(go_import *im, int i);
double go_ask_real(go_import *im, int i);
go_attrs go_ask_ints(go_import *im, int i);
go_reals go_ask_reals(go_import *im, int i);

/* As go_ask_ints(), but the elements are go_dim values, which may be symbolic. */
go_attrs go_ask_dims(go_import *im, int i);

/* As go_ask() for the one integer of `value`, which is a size: one range of plans serves for many
 * answers. */
go_dim go_ask_size(go_import *im, go_id value);

/* A list that moved from an attribute to input `i` in some opset. Count 0 if it is in neither. */
go_attrs go_ask_ints_or_attr(go_import *im, int i, const char *name);

/* Ask for dimensions as numbers. Only lowering with symbols can refuse, and the node is then
 * opaque, or is planned for each such size. So use the go_dim functions where that is no harder. */
int64_t go_ask_known(go_import *im, go_dim dim);
const go_type *go_ask_type(go_import *im, go_id value);

/* As go_ask_known(), but in a range it gives the example, and pins nothing. So the number may only
 * choose between ways that are all right. */
int64_t go_ask_example(go_import *im, go_dim dim);

/* An axis that may count from the end, checked and made positive; and a list of them as bits. */
int go_axis(int64_t axis, int rank);
uint32_t go_axes(go_attrs axes, int rank);

/* Short forms for building. */
go_id go_op1(go_import *im, go_op op, go_id x);
go_id go_op2(go_import *im, go_op op, go_id a, go_id b);
go_id go_like(go_import *im, go_id x, double value);            /* A scalar of x's element type. */
go_id go_op_by(go_import *im, go_op op, go_id x, double value); /* x OP go_like(x, value) */
go_id go_dims_const(go_import *im, const go_dim *dim, int count); /* int64[count]; symbols too. */
go_id go_iota(go_import *im, go_dim count);                       /* int64 0, 1, ... */
go_id go_squeeze(go_import *im, go_id x, uint32_t axes);          /* Drops axes of size 1. */
go_id go_unsqueeze(go_import *im, go_id x, uint32_t axes);        /* `axes` are the result's. */
go_id go_slice_of(go_import *im, go_id x, int axis, go_dim start, go_dim count);
go_id go_move_axis(go_import *im, go_id x, int from, int to);

/* A vector, reshaped to lie along `axis` when it is broadcast against `rank` axes. */
go_id go_along_axis(go_import *im, go_id vector, int axis, int rank);

/* The product of dimensions `first` up to `end`. */
go_dim go_dim_product(go_import *im, const go_type *type, int first, int end);

#endif
