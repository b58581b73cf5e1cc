#include "export/form.h"

enum { FIRST_OPSET = 7 }; /* Before it, operators did not broadcast as maps do. */

enum {
    FLOATS = 1 << GO_F32 | 1 << GO_F16 | 1 << GO_F64,
    SINGLES = 1 << GO_F32 | 1 << GO_F16,
    INTS = 1 << GO_I32 | 1 << GO_I64,
    BOOLS = 1 << GO_BOOL,
    UNSIGNED = 1 << GO_U8 | 1 << GO_U32 | 1 << GO_U64,
    NUMBERS = FLOATS | INTS,
    ANY = NUMBERS | BOOLS | UNSIGNED | 1 << GO_I8 | 1 << GO_I16 | 1 << GO_U16,
};

typedef struct exporter {
    go_op op;
    const char *op_type;
    int since;       /* The first opset that has it for these types. */
    unsigned dtypes; /* Of the first operand that is data. */
    /* Adds the parameters, or says that it cannot. NULL if there are none. */
    bool (*finish)(const go_exporter *ex, const go_node *node, go_form *form);
} exporter;

go_form *go_form_new(const go_exporter *ex, const char *op_type, const go_id *in, int n_in)
{
    go_form *form = GO_NEW(ex->arena, go_form, 1);
    form->node = (go_onnx_node){ .name = "", .op_type = op_type, .domain = "", .overload = "" };
    form->in = (go_ints){ GO_COPY(ex->arena, in, n_in), n_in, n_in };
    return form;
}

void go_form_int(const go_exporter *ex, go_form *form, const char *name, int64_t value)
{
    go_onnx_set_attr(ex->arena, &form->node, name, GO_ONNX_INT, &value, 1);
}

static void set_ints(const go_exporter *ex, go_form *form, const char *name, const int64_t *values,
                     int count)
{
    go_onnx_set_attr(ex->arena, &form->node, name, GO_ONNX_INTS, values, count);
}

static void push_ints(const go_exporter *ex, go_form *form, const int64_t *values, int count)
{
    GO_PUSH(ex->arena, &form->in, go_const(ex->graph, &(go_type){ GO_I64, 1, { count } }, values));
}

/* A list that is an attribute until an opset makes it the next input. */
static void add_list(const go_exporter *ex, go_form *form, int input_since, const char *name,
                     const int64_t *values, int count)
{
    if (ex->opset >= input_since)
        push_ints(ex, form, values, count);
    else
        set_ints(ex, form, name, values, count);
}

static bool all_known(const go_dim *dim, int count)
{
    for (int i = 0; i < count; i++)
        if (!go_dim_known(dim[i]))
            return false;
    return true;
}

static const go_type *operand_type(const go_exporter *ex, const go_node *node)
{
    return go_type_of(ex->graph, node->in[0]);
}

static bool finish_cast(const go_exporter *ex, const go_node *node, go_form *form)
{
    go_form_int(ex, form, "to", node->type.dtype);
    return ANY >> node->type.dtype & 1;
}

static bool finish_fmod(const go_exporter *ex, const go_node *node, go_form *form)
{
    (void)node;
    go_form_int(ex, form, "fmod", 1);
    return true;
}

static bool finish_shift(const go_exporter *ex, const go_node *node, go_form *form)
{
    const char *direction = node->op == GO_OP_SHL ? "LEFT" : "RIGHT";
    go_onnx_set_attr(ex->arena, &form->node, "direction", GO_ONNX_STRING, &direction, 1);
    return true;
}

static bool finish_axis(const go_exporter *ex, const go_node *node, go_form *form)
{
    go_form_int(ex, form, "axis", node->attrs.at[0]);
    return true;
}

static bool finish_transpose(const go_exporter *ex, const go_node *node, go_form *form)
{
    set_ints(ex, form, "perm", node->attrs.at, node->attrs.count);
    return true;
}

/* A symbolic size is copied from the operand with 0, or, for one of them, left over with -1. That
 * cannot be worked out beside a size of 0, which any batch or count of detections may be. */
static bool finish_reshape(const go_exporter *ex, const go_node *node, go_form *form)
{
    const go_type *from = operand_type(ex, node), *to = &node->type;
    go_dims *dims = ex->graph->dims;
    int64_t shape[GO_MAX_RANK];
    int left_over = 0;
    bool may_be_empty = false;
    for (int i = 0; i < to->rank; i++) {
        const bool copied = i < from->rank && from->dim[i] == to->dim[i];
        shape[i] = go_dim_known(to->dim[i]) ? to->dim[i] : copied ? 0 : -1;
        left_over += shape[i] == -1;
        may_be_empty |= shape[i] == 0 && !go_dim_nonnegative(dims, go_dim_sub(dims, to->dim[i], 1));
    }
    push_ints(ex, form, shape, to->rank);
    return left_over <= !may_be_empty;
}

go_form *go_reshape_form(const go_exporter *ex, go_id x, const go_tensor *sizes)
{
    const go_type *from = go_type_of(ex->graph, x);
    const int count = (int)go_type_count(&sizes->type);
    int64_t shape[GO_MAX_RANK];
    bool left_over = false;
    for (int i = 0; i < count; i++) {
        const go_dim size = go_tensor_int(sizes, i);
        if (!go_dim_known(size) && (i >= from->rank || from->dim[i] != size))
            return NULL;
        shape[i] = go_dim_known(size) ? size : 0;
        left_over |= size == -1;
    }
    if (!left_over)
        return NULL;
    go_form *form = go_form_new(ex, "Reshape", &x, 1);
    push_ints(ex, form, shape, count);
    return form;
}

static bool finish_expand(const go_exporter *ex, const go_node *node, go_form *form)
{
    const go_type *from = operand_type(ex, node), *to = &node->type;
    int64_t shape[GO_MAX_RANK];
    for (int i = 0, added = to->rank - from->rank; i < to->rank; i++)
        shape[i] = i >= added && from->dim[i - added] == to->dim[i] ? 1 : to->dim[i];
    if (!all_known(shape, to->rank))
        return false;
    push_ints(ex, form, shape, to->rank);
    return true;
}

/* A place on an axis as a number, which may count from the end; `at_end` for the end itself. */
static bool place_on_axis(go_dims *dims, go_dim place, go_dim size, int64_t at_end, int64_t *number)
{
    const go_dim from_end = go_dim_sub(dims, place, size);
    *number = go_dim_known(place) ? place : from_end ? from_end : at_end;
    return go_dim_known(place) || (go_dim_known(from_end) && from_end <= 0);
}

static bool finish_slice(const go_exporter *ex, const go_node *node, go_form *form)
{
    go_dims *dims = ex->graph->dims;
    const go_slice *slice = (const go_slice *)node->attrs.at;
    const go_dim size = operand_type(ex, node)->dim[slice->axis];
    const go_dim span = go_dim_mul(dims, go_dim_sub(dims, slice->count, 1), slice->step);
    const go_dim past =
        go_dim_add(dims, go_dim_add(dims, slice->start, span), slice->step > 0 ? 1 : -1);
    int64_t start, end;
    if (!place_on_axis(dims, slice->start, size, INT64_MAX, &start) ||
        !place_on_axis(dims, past, size, INT64_MAX, &end) || (slice->step != 1 && ex->opset < 10))
        return false;
    if (past == -1)
        end = INT64_MIN;
    add_list(ex, form, 10, "starts", &start, 1);
    add_list(ex, form, 10, "ends", &end, 1);
    add_list(ex, form, 10, "axes", &slice->axis, 1);
    if (slice->step != 1)
        push_ints(ex, form, &slice->step, 1);
    return true;
}

static bool finish_reduce(const go_exporter *ex, const go_node *node, go_form *form)
{
    int64_t axes[GO_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < node->type.rank; axis++)
        if (node->attrs.at[0] >> axis & 1)
            axes[count++] = axis;
    add_list(ex, form, node->op == GO_OP_REDUCE_SUM ? 13 : 18, "axes", axes, count);
    return count > 0;
}

static bool finish_pad(const go_exporter *ex, const go_node *node, go_form *form)
{
    static const char *const modes[] = { [GO_PAD_CONSTANT] = "constant",
                                         [GO_PAD_REFLECT] = "reflect",
                                         [GO_PAD_EDGE] = "edge",
                                         [GO_PAD_WRAP] = "wrap" };
    const int64_t mode = node->attrs.at[0], *pads = node->attrs.at + 1;
    if (!all_known(pads, 2 * node->type.rank) || (mode == GO_PAD_WRAP && ex->opset < 19))
        return false;
    go_onnx_set_attr(ex->arena, &form->node, "mode", GO_ONNX_STRING, &modes[mode], 1);
    form->in.count = 1;
    push_ints(ex, form, pads, 2 * node->type.rank);
    GO_PUSH(ex->arena, &form->in, node->in[1]);
    return go_type_of(ex->graph, node->in[1])->rank == 0;
}

/* Runtimes refuse negative padding, and a pool whose padding is as large as its kernel. */
static bool finish_window(const go_exporter *ex, const go_node *node, go_form *form)
{
    const go_window *window = (const go_window *)node->attrs.at;
    const bool pool = node->op == GO_OP_MAX_POOL || node->op == GO_OP_AVG_POOL;
    const int rank = (int)window->rank;
    int64_t pads[2 * GO_MAX_SPATIAL];
    bool dilated = false;
    for (int i = 0; i < 2 * rank; i++) {
        pads[i] = i < rank ? window->pad_before[i] : window->pad_after[i - rank];
        if (pads[i] < 0 || (pool && pads[i] >= window->kernel[i % rank]))
            return false;
        dilated |= window->dilation[i % rank] != 1;
    }
    set_ints(ex, form, "kernel_shape", window->kernel, rank);
    set_ints(ex, form, "pads", pads, 2 * rank);
    set_ints(ex, form, "strides", window->stride, rank);
    if (dilated || !pool)
        set_ints(ex, form, "dilations", window->dilation, rank);
    if (!pool)
        go_form_int(ex, form, "group", window->groups);
    if (node->op == GO_OP_AVG_POOL)
        go_form_int(ex, form, "count_include_pad", window->count_pad);
    /* Runtimes and opsets disagree on a last window that hangs over the end. */
    return !pool || (!window->ceil_mode && (!dilated || ex->opset >= 19));
}

static bool finish_matmul(const go_exporter *ex, const go_node *node, go_form *form)
{
    (void)form;
    return operand_type(ex, node)->rank >= 2;
}

/* The first entry that fits is used. */
static const exporter exporters[] = {
    { GO_OP_NEG, "Neg", 6, NUMBERS },
    { GO_OP_ABS, "Abs", 6, NUMBERS },
    { GO_OP_SIGN, "Sign", 9, NUMBERS },
    { GO_OP_RELU, "Relu", 6, FLOATS },
    { GO_OP_SQRT, "Sqrt", 6, FLOATS },
    { GO_OP_EXP, "Exp", 6, FLOATS },
    { GO_OP_LOG, "Log", 6, FLOATS },
    { GO_OP_EXPM1, "Expm1", 29, FLOATS },
    { GO_OP_LOG1P, "Log1p", 29, FLOATS },
    { GO_OP_ERF, "Erf", 9, SINGLES },
    { GO_OP_TANH, "Tanh", 6, FLOATS },
    { GO_OP_SIGMOID, "Sigmoid", 6, FLOATS },
    { GO_OP_SOFTPLUS, "Softplus", 1, SINGLES },
    { GO_OP_FLOOR, "Floor", 6, SINGLES },
    { GO_OP_CEIL, "Ceil", 6, SINGLES },
    { GO_OP_ROUND, "Round", 11, FLOATS },
    { GO_OP_SIN, "Sin", 7, SINGLES },
    { GO_OP_COS, "Cos", 7, SINGLES },
    { GO_OP_TAN, "Tan", 7, SINGLES },
    { GO_OP_ASIN, "Asin", 7, SINGLES },
    { GO_OP_ACOS, "Acos", 7, SINGLES },
    { GO_OP_ATAN, "Atan", 7, SINGLES },
    { GO_OP_SINH, "Sinh", 9, SINGLES },
    { GO_OP_COSH, "Cosh", 9, SINGLES },
    { GO_OP_ASINH, "Asinh", 9, SINGLES },
    { GO_OP_ACOSH, "Acosh", 9, SINGLES },
    { GO_OP_ATANH, "Atanh", 9, SINGLES },
    { GO_OP_ISNAN, "IsNaN", 9, SINGLES },
    { GO_OP_NOT, "Not", 1, BOOLS },
    { GO_OP_NOT, "BitwiseNot", 18, INTS | UNSIGNED },
    { GO_OP_CAST, "Cast", 6, ANY, finish_cast },
    { GO_OP_ADD, "Add", 7, NUMBERS },
    { GO_OP_SUB, "Sub", 7, NUMBERS },
    { GO_OP_MUL, "Mul", 7, NUMBERS },
    { GO_OP_DIV, "Div", 7, NUMBERS },
    { GO_OP_POW, "Pow", 7, FLOATS },
    { GO_OP_MOD, "Mod", 10, INTS },
    { GO_OP_FMOD, "Mod", 10, FLOATS, finish_fmod },
    { GO_OP_MAX, "Max", 8, FLOATS },
    { GO_OP_MAX, "Max", 12, INTS },
    { GO_OP_MIN, "Min", 8, FLOATS },
    { GO_OP_MIN, "Min", 12, INTS },
    { GO_OP_AND, "And", 7, BOOLS },
    { GO_OP_AND, "BitwiseAnd", 18, INTS | UNSIGNED },
    { GO_OP_OR, "Or", 7, BOOLS },
    { GO_OP_OR, "BitwiseOr", 18, INTS | UNSIGNED },
    { GO_OP_XOR, "Xor", 7, BOOLS },
    { GO_OP_XOR, "BitwiseXor", 18, INTS | UNSIGNED },
    { GO_OP_SHL, "BitShift", 11, UNSIGNED, finish_shift },
    { GO_OP_SHR, "BitShift", 11, UNSIGNED, finish_shift },
    { GO_OP_EQ, "Equal", 7, INTS | BOOLS },
    { GO_OP_EQ, "Equal", 11, FLOATS },
    { GO_OP_LT, "Less", 7, FLOATS },
    { GO_OP_LT, "Less", 9, INTS },
    { GO_OP_LE, "LessOrEqual", 12, NUMBERS },
    { GO_OP_WHERE, "Where", 9, NUMBERS },

    { GO_OP_RESHAPE, "Reshape", 5, ANY, finish_reshape },
    { GO_OP_TRANSPOSE, "Transpose", 1, ANY, finish_transpose },
    { GO_OP_SLICE, "Slice", 1, ANY, finish_slice },
    { GO_OP_EXPAND, "Expand", 8, ANY, finish_expand },

    { GO_OP_REDUCE_SUM, "ReduceSum", 1, FLOATS, finish_reduce },
    { GO_OP_REDUCE_MEAN, "ReduceMean", 1, FLOATS, finish_reduce },
    { GO_OP_REDUCE_MAX, "ReduceMax", 1, NUMBERS, finish_reduce },
    { GO_OP_REDUCE_MIN, "ReduceMin", 1, NUMBERS, finish_reduce },
    { GO_OP_REDUCE_PROD, "ReduceProd", 1, SINGLES, finish_reduce },

    { GO_OP_MATMUL, "MatMul", 1, FLOATS, finish_matmul },
    { GO_OP_CONV, "Conv", 1, FLOATS, finish_window },
    { GO_OP_CONV_TRANSPOSE, "ConvTranspose", 1, FLOATS, finish_window },
    { GO_OP_MAX_POOL, "MaxPool", 1, FLOATS, finish_window },
    { GO_OP_AVG_POOL, "AveragePool", 7, FLOATS, finish_window },
    { GO_OP_CONCAT, "Concat", 4, ANY, finish_axis },
    { GO_OP_PAD, "Pad", 11, NUMBERS, finish_pad },
    { GO_OP_GATHER, "Gather", 11, ANY, finish_axis },
};

go_form *go_primitive_form(const go_exporter *ex, go_id id)
{
    const go_node *node = go_node_of(ex->graph, id);
    for (const exporter *e = exporters; e < exporters + GO_COUNT(exporters); e++) {
        if (e->op != node->op || ex->opset < e->since || ex->opset < FIRST_OPSET)
            continue;
        const go_dtype dtype = go_type_of(ex->graph, node->in[node->op == GO_OP_WHERE])->dtype;
        if (!(e->dtypes >> dtype & 1))
            continue;
        go_form *form = go_form_new(ex, e->op_type, node->in, node->n_in);
        return !e->finish || e->finish(ex, node, form) ? form : NULL;
    }
    return NULL;
}
