#include "export/opset.h"

#include <string.h>

#include "export/namer.h"

typedef struct raiser {
    go_arena *arena;
    const go_onnx_model *model;
    const go_lowered *lowered;
    go_namer namer;
    int64_t from, to;
    go_onnx_graph *graph; /* It gets the nodes again, each after the new ones that it needs. */
    go_onnx_node node;    /* The one being changed. */
    go_onnx_graph after;  /* New nodes that must follow it. */
} raiser;

/* What an opset changed about some operators. */
typedef struct change {
    int opset;
    const char *op_types; /* With a space on each side of each. */
    void (*apply)(raiser *r, const struct change *change);
    const char *attr;
    int input;
} change;

static _Noreturn void refuse(const raiser *r, const change *c, const char *reason)
{
    go_fail(
        GRAPHOPT_ERR_UNSUPPORTED,
        "cannot bring node '%s' to opset %lld: %s changed in opset %d, and %s; ask for opset %d "
        "or below",
        go_name_text(r->node.label).str, (long long)r->to, r->node.op_type, c->opset, reason,
        c->opset - 1);
}

/* NULL if it is absent. One that a function's caller gives has no value to work with. */
static const go_onnx_attr *attr_of(const raiser *r, const change *c, const char *name)
{
    const go_onnx_attr *attr = go_onnx_find_attr(&r->node, name);
    if (attr && attr->refers_to)
        refuse(r, c, "its attribute comes from a function's caller");
    return attr;
}

static int64_t int_attr(const raiser *r, const change *c, const char *name, int64_t otherwise)
{
    const go_onnx_attr *attr = attr_of(r, c, name);
    return attr && attr->kind == GO_ONNX_INT ? attr->ints[0] : otherwise;
}

static const char *string_attr(const raiser *r, const change *c, const char *name)
{
    const go_onnx_attr *attr = attr_of(r, c, name);
    return attr && attr->kind == GO_ONNX_STRING ? attr->strings[0] : "";
}

static void set_int(raiser *r, go_onnx_node *node, const char *name, int64_t value)
{
    go_onnx_set_attr(r->arena, node, name, GO_ONNX_INT, &value, 1);
}

static void set_string(raiser *r, const char *name, const char *value)
{
    go_onnx_set_attr(r->arena, &r->node, name, GO_ONNX_STRING, &value, 1);
}

static void remove_attr(raiser *r, const char *name)
{
    go_onnx_attrs *attrs = &r->node.attrs;
    int kept = 0;
    for (int a = 0; a < attrs->count; a++)
        if (strcmp(attrs->at[a].name, name) != 0)
            attrs->at[kept++] = attrs->at[a];
    attrs->count = kept;
}

static const char *input(const raiser *r, int i)
{
    return i < r->node.inputs.count ? r->node.inputs.at[i] : "";
}

static void set_input(raiser *r, int i, const char *name)
{
    while (r->node.inputs.count <= i)
        GO_PUSH(r->arena, &r->node.inputs, "");
    r->node.inputs.at[i] = name;
}

/* The lowered value of an input, or GO_NONE. */
static go_id input_value(const raiser *r, int i)
{
    const go_id id =
        r->graph == &r->model->graph ? go_lowered_value(r->lowered, input(r, i)) : GO_NONE;
    return id != GO_NONE && go_type_of(r->lowered->graph, id)->dtype ? id : GO_NONE;
}

static const go_type *input_type(const raiser *r, int i)
{
    const go_id id = input_value(r, i);
    return id == GO_NONE ? NULL : go_type_of(r->lowered->graph, id);
}

/* Adds a node before the one being changed. Its output is named after its purpose. */
static go_onnx_node *add_before(raiser *r, const char *op_type, const char *from,
                                const char *purpose)
{
    const char *name =
        go_namer_fresh(&r->namer, go_format(r->arena, "%s/%s", r->node.label, purpose));
    return go_onnx_add_node(r->arena, r->graph, op_type, NULL, &from, from != NULL, &name, 1);
}

/* As a node, because a function can have no initializers. */
static void set_constant(raiser *r, int i, const char *purpose, go_tensor value)
{
    go_onnx_node *node = add_before(r, "Constant", NULL, purpose);
    const go_onnx_tensor tensor = go_onnx_tensor_of(r->arena, "", &value.type, value.data);
    go_onnx_set_attr(r->arena, node, "value", GO_ONNX_TENSOR, &tensor, 1);
    set_input(r, i, node->outputs.at[0]);
}

static void drop(raiser *r, const change *c)
{
    remove_attr(r, c->attr);
}

static void forbid(raiser *r, const change *c)
{
    if (!c->attr || go_onnx_find_attr(&r->node, c->attr))
        refuse(r, c, "the old form has no direct equal");
}

/* A flag that went away, and that later opsets take as set. */
static void drop_if_set(raiser *r, const change *c)
{
    if (int_attr(r, c, c->attr, 1) != 1)
        forbid(r, c);
    remove_attr(r, c->attr);
}

static void need_one_output(raiser *r, const change *c)
{
    for (int i = 1; i < r->node.outputs.count; i++)
        if (*r->node.outputs.at[i])
            refuse(r, c, "its further outputs differ");
}

static void move(raiser *r, const change *c, go_dtype dtype, int rank)
{
    const go_onnx_attr *attr = attr_of(r, c, c->attr);
    if (!attr)
        return;
    GO_REQUIRE((attr->ints || attr->floats || !attr->count) && (rank || attr->count == 1),
               "node '%s' has a bad '%s'", go_name_text(r->node.label).str, c->attr);
    GO_REQUIRE(!*input(r, c->input), "node '%s' has '%s' both as an attribute and as an input",
               go_name_text(r->node.label).str, c->attr);
    go_tensor value = go_tensor_new(r->arena, &(go_type){ dtype, rank, { attr->count } });
    for (int i = 0; i < attr->count; i++)
        if (attr->ints)
            go_tensor_set_int(&value, i, attr->ints[i]);
        else
            go_tensor_set_real(&value, i, attr->floats[i]);
    set_constant(r, c->input, c->attr, value);
    remove_attr(r, c->attr);
}

static void move_ints(raiser *r, const change *c)
{
    move(r, c, GO_I64, 1);
}

static void move_floats(raiser *r, const change *c)
{
    move(r, c, GO_F32, 1);
}

static void move_float(raiser *r, const change *c)
{
    move(r, c, GO_F32, 0);
}

/* A scalar that must take the type of the first input. */
static void move_like_data(raiser *r, const change *c)
{
    const go_type *type = input_type(r, 0);
    if (!type && attr_of(r, c, c->attr))
        refuse(r, c, "the type of its input is not known");
    move(r, c, type ? type->dtype : GO_F32, 0);
}

static void move_pad_value(raiser *r, const change *c)
{
    const go_onnx_attr *value = attr_of(r, c, c->attr);
    if (value && value->kind == GO_ONNX_FLOAT && value->floats[0] == 0)
        remove_attr(r, c->attr);
    move_like_data(r, c);
}

static void move_dft_axis(raiser *r, const change *c)
{
    set_int(r, &r->node, c->attr, int_attr(r, c, c->attr, 1));
    move(r, c, GO_I64, 0);
}

static void rename_scatter(raiser *r, const change *c)
{
    (void)c;
    r->node.op_type = "ScatterElements";
}

static bool only_enlarges(const raiser *r)
{
    const go_id id = input_value(r, 1);
    const go_tensor *scales = id == GO_NONE ? NULL : go_graph_value(r->lowered->graph, id);
    for (int64_t i = scales ? go_type_count(&scales->type) : 0; i--;)
        if (go_tensor_real(scales, i) < 1)
            return false;
    return scales != NULL;
}

static void spell_out_resize(raiser *r, const change *c)
{
    const bool nearest = strcmp(string_attr(r, c, "mode"), "linear") != 0;
    if (nearest && strcmp(r->node.op_type, "Resize") == 0 && !only_enlarges(r))
        refuse(r, c, "runtimes round differently where the old form shrinks");
    r->node.op_type = "Resize";
    set_input(r, 2, input(r, 1));
    set_constant(r, 1, "roi", go_tensor_new(r->arena, &(go_type){ GO_F32, 1, { 0 } }));
    set_string(r, "coordinate_transformation_mode", "asymmetric");
    set_string(r, "nearest_mode", "floor");
}

/* Opset 10 has Resize in its place, with the same signature. */
static void replace_upsample(raiser *r, const change *c)
{
    if (r->to > c->opset)
        spell_out_resize(r, c);
    r->node.op_type = "Resize";
}

/* One that has `nearest_mode` already was an Upsample. */
static void update_resize(raiser *r, const change *c)
{
    if (!go_onnx_find_attr(&r->node, "nearest_mode"))
        spell_out_resize(r, c);
}

/* An empty `scales` stood for an absent one while that input was required. */
static void leave_out_scales(raiser *r, const change *c)
{
    if (strcmp(string_attr(r, c, "coordinate_transformation_mode"), "tf_half_pixel_for_nn") == 0)
        refuse(r, c, "its coordinate mode is gone");
    if (*input(r, 3))
        set_input(r, 2, "");
}

static bool is_empty(const go_type *type)
{
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dim[axis] == 0)
            return true;
    return false;
}

/* The old form worked on all the axes from `axis` on, as one. */
static void flatten_for_softmax(raiser *r, const change *c)
{
    const int64_t axis = int_attr(r, c, "axis", 1);
    const go_type *type = input_type(r, 0);
    set_int(r, &r->node, "axis", -1);
    if (axis == -1 || (type && (axis == type->rank - 1 || is_empty(type))) ||
        r->node.outputs.count != 1)
        return;
    const char *shape = add_before(r, "Shape", input(r, 0), "shape")->outputs.at[0];
    go_onnx_node *flatten = add_before(r, "Flatten", input(r, 0), "rows");
    set_int(r, flatten, "axis", axis);
    set_input(r, 0, flatten->outputs.at[0]);
    const char *flat = go_namer_fresh(&r->namer, r->node.outputs.at[0]);
    go_onnx_node *back =
        go_onnx_add_node(r->arena, &r->after, "Reshape", NULL, (const char *[]){ flat, shape }, 2,
                         r->node.outputs.at, 1);
    if (r->to >= 14) /* Or a size that turns out to be 0 would be copied from the flat form. */
        set_int(r, back, "allowzero", 1);
    r->node.outputs.at[0] = flat;
}

static void keep_roi_coordinates(raiser *r, const change *c)
{
    set_string(r, c->attr, "output_half_pixel");
}

static void count_split_outputs(raiser *r, const change *c)
{
    if (!*input(r, 1))
        set_int(r, &r->node, c->attr, r->node.outputs.count);
}

/* "bilinear" and "bicubic" lost their "bi". */
static void rename_sampling_mode(raiser *r, const change *c)
{
    const char *mode = string_attr(r, c, c->attr);
    if (strncmp(mode, "bi", 2) == 0)
        set_string(r, c->attr, mode + 2);
}

static void need_floats(raiser *r, const change *c)
{
    const go_type *type = input_type(r, 0);
    if (type && !go_dtype_is_float(type->dtype))
        refuse(r, c, "it no longer takes integers");
}

/* The defaults are now 0.54 and 0.46. */
static void keep_hamming_coefficients(raiser *r, const change *c)
{
    (void)c;
    go_onnx_set_attr(r->arena, &r->node, "alpha", GO_ONNX_FLOAT, &(float){ 25.0F / 46 }, 1);
    go_onnx_set_attr(r->arena, &r->node, "beta", GO_ONNX_FLOAT, &(float){ 21.0F / 46 }, 1);
}

#define BROADCASTING " Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor "

/* In the order of their opsets. Any other change only allowed more. */
static const change changes[] = {
    { 6, NULL, drop, "consumed_inputs" },
    { 6, " Cast Tile ", forbid },
    { 7, BROADCASTING, forbid, "axis" },
    { 7, BROADCASTING, drop, "broadcast" },
    { 7, " PRelu Upsample ", forbid },
    { 7, " BatchNormalization Dropout ", drop_if_set, "is_test" },
    { 7, " GRU LSTM RNN ", drop, "output_sequence" },
    { 9, " BatchNormalization ", drop_if_set, "spatial" },
    { 9, " Scan ", forbid },
    { 9, " Upsample ", move_floats, "scales", 1 },
    { 10, " Slice ", move_ints, "starts", 1 },
    { 10, " Slice ", move_ints, "ends", 2 },
    { 10, " Slice ", move_ints, "axes", 3 },
    { 10, " TopK ", move_ints, "k", 1 },
    { 10, " Upsample ", replace_upsample },
    { 11, " Clip ", move_like_data, "min", 1 },
    { 11, " Clip ", move_like_data, "max", 2 },
    { 11, " Pad ", move_ints, "pads", 1 },
    { 11, " Pad ", move_pad_value, "value", 2 },
    { 11, " Resize ", update_resize },
    { 11, " Scatter ", rename_scatter },
    { 12, " Dropout ", move_float, "ratio", 1 },
    { 13, " ReduceSum Squeeze Unsqueeze ", move_ints, "axes", 1 },
    { 13, " Split ", move_ints, "split", 1 },
    { 13, " Resize ", leave_out_scales },
    { 13, " Hardmax LogSoftmax Softmax ", flatten_for_softmax },
    { 14, " BatchNormalization ", need_one_output },
    { 16, " RoiAlign ", keep_roi_coordinates, "coordinate_transformation_mode" },
    { 18,
      " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd"
      " ReduceSumSquare ",
      move_ints, "axes", 1 },
    { 18, " Split ", count_split_outputs, "num_outputs" },
    { 20, " DFT ", move_dft_axis, "axis", 2 },
    { 20, " GridSample ", rename_sampling_mode, "mode" },
    { 21, " GroupNormalization ", forbid },
    { 28, " ReduceLogSum ReduceLogSumExp ", need_floats },
    { 29, " HammingWindow ", keep_hamming_coefficients },
};

static bool concerns(const change *c, const go_onnx_node *node)
{
    const char *at = c->op_types;
    const size_t length = strlen(node->op_type);
    while (at && (at = strstr(at + 1, node->op_type)) && (at[-1] != ' ' || at[length] != ' '))
        ;
    return !*node->domain && (at || !c->op_types);
}

static void raise_graph(go_onnx_graph *graph, void *context)
{
    raiser *r = context;
    const go_onnx_graph old = *graph;
    memset(&graph->nodes, 0, sizeof graph->nodes);
    r->graph = graph;
    for (int n = 0; n < old.nodes.count; n++) {
        r->node = old.nodes.at[n];
        r->after.nodes.count = 0;
        for (const change *c = changes; c < changes + GO_COUNT(changes); c++)
            if (r->from < c->opset && c->opset <= r->to && concerns(c, &r->node))
                c->apply(r, c);
        GO_PUSH(r->arena, &graph->nodes, r->node);
        for (int i = 0; i < r->after.nodes.count; i++)
            GO_PUSH(r->arena, &graph->nodes, r->after.nodes.at[i]);
    }
}

static void raise_body(raiser *r, go_onnx_graph *graph, go_onnx_opsets *opsets)
{
    for (go_onnx_opset *at = opsets->at; at && at < opsets->at + opsets->count; at++) {
        if (*at->domain || at->version >= r->to)
            continue;
        if (at->version < 5)
            go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                    "cannot raise opset %lld; the oldest that can be is 5", (long long)at->version);
        r->from = at->version;
        go_namer_take_values(&r->namer, graph);
        go_onnx_each_graph(graph, raise_graph, r);
        at->version = r->to;
    }
}

void go_raise_opset(go_onnx_model *model, const go_lowered *lowered, int64_t opset)
{
    const int64_t own = go_onnx_opset_version(&model->opsets, "");
    if (opset < own || opset > GO_NEWEST_OPSET)
        go_fail(GRAPHOPT_ERR_USAGE,
                "cannot write opset %lld: the model has %lld, which can only be raised, up to %d",
                (long long)opset, (long long)own, GO_NEWEST_OPSET);
    raiser r = { model->arena, model, lowered, { model->arena }, .to = opset };
    raise_body(&r, &model->graph, &model->opsets);
    for (int f = 0; f < model->functions.count; f++)
        raise_body(&r, &model->functions.at[f].body, &model->functions.at[f].opsets);
    go_onnx_set_opset(model, "", opset);
    go_onnx_check(model);
}
