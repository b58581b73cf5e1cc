/* Lowering a part of a node as a standard operator, and reading the node's own inputs. */
#include <string.h>

#include "onnx/import/driver.h"
#include "onnx/import/microsoft/microsoft.h"

struct go_spelling {
    go_import *im;
    const go_importer *importer;
    go_onnx_node node; /* With the name of the whole, for messages. */
    const go_id *in;
    int n_in;
};

go_spelling *go_spelling_new(go_import *im, const char *op, const go_id *in, int n_in)
{
    go_spelling *spelling = GO_NEW(im->arena, go_spelling, 1);
    *spelling = (go_spelling){ im, go_importer_named("", op), *im->state->node,
                               GO_COPY(im->arena, in, n_in), n_in };
    spelling->node.attrs = (go_onnx_attrs){ 0 };
    return spelling;
}

static go_spelling *with(go_spelling *spelling, const char *name, go_onnx_attr_kind kind,
                         const void *value)
{
    go_onnx_set_attr(spelling->im->arena, &spelling->node, name, kind, value, 1);
    return spelling;
}

go_spelling *go_with_int(go_spelling *spelling, const char *name, int64_t value)
{
    return with(spelling, name, GO_ONNX_INT, &value);
}

go_spelling *go_with_real(go_spelling *spelling, const char *name, double value)
{
    return with(spelling, name, GO_ONNX_FLOAT, &(float){ (float)value });
}

go_spelling *go_with_string(go_spelling *spelling, const char *name, const char *value)
{
    return with(spelling, name, GO_ONNX_STRING, (const void *)&value);
}

go_spelling *go_with_own(go_spelling *spelling, const char *names)
{
    go_import *im = spelling->im;
    for (size_t length; *names; names += length + (names[length] == ' ')) {
        length = strcspn(names, " ");
        const char *name = go_format(im->arena, "%.*s", (int)length, names);
        const go_onnx_attr *attr = go_onnx_find_attr(im->state->node, name);
        if (attr)
            GO_PUSH(im->arena, &spelling->node.attrs, *attr);
        go_ignore_attr(im, name);
    }
    return spelling;
}

/* A message counts the inputs of the standard operator, so it has to name that. */
static void import_part(go_import *im, const go_importer *importer)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        importer->import(im);
    const graphopt_status status = go_leave(&frame);
    if (status == GRAPHOPT_ERR_INVALID)
        go_fail(status, "in its %s, %s", importer->op, go_last_error());
    if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
}

const go_id *go_spell_outputs(const go_spelling *spelling, int n_out)
{
    go_import im = *spelling->im;
    go_onnx_node node = spelling->node;
    node.outputs = (go_onnx_names){ 0 };
    for (int i = 0; i < n_out; i++)
        GO_PUSH(im.arena, &node.outputs, "wanted");
    struct go_importing state = *im.state;
    state.node = &node;
    state.in = spelling->in;
    state.out = GO_NEW(im.arena, go_value, n_out);
    state.read = GO_NEW(im.arena, bool, node.attrs.count);
    im.op = spelling->importer->op;
    im.opset = GO_NEWEST_OPSET;
    im.variant = spelling->importer->variant;
    im.n_in = spelling->n_in;
    im.n_out = n_out;
    im.state = &state;
    import_part(&im, spelling->importer);
    for (int i = 0; i < node.attrs.count; i++)
        if (!state.read[i])
            go_unsupported(&im, "the attribute '%s'", node.attrs.at[i].name);
    return state.out;
}

go_id go_spell(const go_spelling *spelling)
{
    return go_spell_outputs(spelling, 1)[0];
}

go_id go_in_or_none(go_import *im, int i)
{
    return go_has_in(im, i) ? go_in_value(im, i) : GO_NONE;
}

go_id go_in_single_or_none(go_import *im, int i)
{
    return go_has_in(im, i) ? go_in_single(im, i) : GO_NONE;
}

go_id go_in_single(go_import *im, int i)
{
    const go_type *type = go_in_type(im, i);
    GO_REQUIRE(go_dim_unify(im->dims, go_dim_product(im, type, 0, type->rank), 1),
               "input %d must have one element, but is %s", i, go_type_text(im->dims, type).str);
    return go_reshape(im->graph, go_in(im, i), NULL, 0);
}

void go_require_shape(go_import *im, int i, go_attrs dim)
{
    const go_type *type = go_in_ranked(im, i, dim.count, dim.count);
    for (int axis = 0; axis < dim.count; axis++)
        GO_REQUIRE(go_dim_unify(im->dims, type->dim[axis], dim.at[axis]),
                   "input %d is %s, but its axis %d must have size %s", i,
                   go_type_text(im->dims, type).str, axis, go_dim_text(im->dims, dim.at[axis]).str);
}

go_id go_add_last(go_import *im, go_id y, int i)
{
    if (!go_has_in(im, i))
        return y;
    const go_type *type = go_type_of(im->graph, y);
    return go_op2(im, GO_OP_ADD, y, go_in_vector(im, i, type->dim[go_axis(-1, type->rank)], y));
}
