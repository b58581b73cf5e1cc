/* Operators that make a tensor from nothing but attributes and shapes: constants, ranges and noise.
 */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "graph/symbolic.h"
#include "onnx/import/driver.h"
#include "onnx/import/numeric.h"
#include "onnx/import/tiny.h"

static go_id floats_const(go_import *im, go_reals values)
{
    go_tensor tensor = go_tensor_new(im->arena, &(go_type){ GO_F32, 1, { values.count } });
    for (int i = 0; i < values.count; i++)
        go_tensor_set_real(&tensor, i, values.at[i]);
    return go_const(im->graph, &tensor.type, tensor.data);
}

static go_id int_const(go_import *im, go_dim value)
{
    return go_const(im->graph, &(go_type){ GO_I64 }, &value);
}

static go_id constant_value(go_import *im)
{
    if (go_has_attr(im, "value"))
        return go_attr_tensor(im, "value");
    if (go_has_attr(im, "sparse_value"))
        return go_attr_tensor(im, "sparse_value");
    if (go_has_attr(im, "value_float"))
        return go_scalar(im->graph, GO_F32, go_attr_real(im, "value_float", 0));
    if (go_has_attr(im, "value_floats"))
        return floats_const(im, go_attr_reals(im, "value_floats"));
    if (go_has_attr(im, "value_int"))
        return int_const(im, go_attr_required(im, "value_int"));
    if (go_has_attr(im, "value_string") || go_has_attr(im, "value_strings"))
        go_unsupported(im, "the type string");
    GO_REQUIRE(go_has_attr(im, "value_ints"), "it has no value");
    const go_attrs values = go_attr_ints(im, "value_ints");
    return go_dims_const(im, values.at, values.count);
}

static void import_constant(go_import *im)
{
    const go_onnx_attr *attr = go_onnx_find_attr(im->state->node, "value");
    const go_onnx_tensor *tensor = attr ? attr->tensor : NULL;
    if (tensor && tensor->data && go_tiny_of(tensor->type.dtype)) {
        go_ignore_attr(im, "value");
        go_out_value(im, 0, go_tiny_value(go_decode_tiny(im, tensor), tensor->type.dtype));
    } else {
        go_out(im, 0, constant_value(im));
    }
}

static void import_constant_of_shape(go_import *im)
{
    go_id value = go_attr_tensor(im, "value");
    value =
        value == GO_NONE ? go_scalar(im->graph, GO_F32, 0) : go_reshape(im->graph, value, NULL, 0);
    const go_attrs shape = go_ask_dims(im, 0);
    go_out(im, 0, go_expand(im->graph, value, shape.at, shape.count));
}

static int clamp_axis(int64_t axis, int rank)
{
    return (int)go_max(0, go_min(rank, axis < 0 ? axis + rank : axis));
}

static void import_shape(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int start = clamp_axis(go_attr_int(im, "start", 0), type->rank);
    const int end = clamp_axis(go_attr_int(im, "end", type->rank), type->rank);
    go_out(im, 0, go_dims_const(im, type->dim + start, end > start ? end - start : 0));
}

static void import_size(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    go_out(im, 0, int_const(im, go_dim_product(im, type, 0, type->rank)));
}

static go_dim ask_dim(go_import *im, int i)
{
    const go_attrs dims = go_ask_dims(im, i);
    GO_REQUIRE(dims.count == 1, "input %d must have one element", i + 1);
    return dims.at[0];
}

static go_id int_scalar(go_import *im, int i)
{
    return go_reshape(im->graph, go_cast(im->graph, go_in(im, i), GO_I64), NULL, 0);
}

static go_id integer_range(go_import *im)
{
    if (go_is_data(im, go_in(im, 0))) {
        const go_id first = int_scalar(im, 0), limit = int_scalar(im, 1);
        return go_steps_between(im, first, limit, go_ask_int(im, 2));
    }
    const go_dim start = ask_dim(im, 0), limit = ask_dim(im, 1);
    const int64_t delta = go_ask_int(im, 2);
    GO_REQUIRE(delta != 0, "the step is 0");
    const go_dim span =
        delta > 0 ? go_dim_sub(im->dims, limit, start) : go_dim_sub(im->dims, start, limit);
    const int64_t step = delta > 0 ? delta : go_checked_mul(delta, -1);
    const go_dim count = go_dim_div(im->dims, go_dim_add(im->dims, span, step - 1), step);
    go_id range = go_iota(im, go_dim_max(im->dims, count, 0));
    if (delta != 1)
        range = go_op2(im, GO_OP_MUL, range, int_const(im, delta));
    return start == 0 ? range : go_op2(im, GO_OP_ADD, range, int_const(im, start));
}

/* The open size that input `i` was cast from, if float32 holds it exactly; or else GO_NONE. */
static go_id cast_size(go_import *im, int i)
{
    const go_node *node = go_node_of(im->graph, go_in(im, i));
    if (node->op != GO_OP_CAST || go_dtype_is_half(node->type.dtype) || node->type.rank)
        return GO_NONE;
    const go_dim *size = go_symbolic_elements(im->graph, node->in[0]);
    return size && go_dim_nonnegative(im->dims, *size) &&
                   go_dim_nonnegative(im->dims, go_dim_sub(im->dims, 1 << 24, *size))
               ? node->in[0]
               : GO_NONE;
}

static go_id real_range(go_import *im)
{
    const double start = go_ask_real(im, 0), delta = go_ask_real(im, 2);
    const go_id size = start == 0 && delta == 1 ? cast_size(im, 1) : GO_NONE;
    if (size != GO_NONE)
        return go_iota(im, go_ask_size(im, size));
    const double limit = go_ask_real(im, 1);
    double count = (limit - start) / delta;
    /* Runtimes count in the inputs' own precision, in which 0.3 is three steps of 0.1. */
    count = ceil(go_in_type(im, 0)->dtype == GO_F64 ? count : (float)count);
    GO_REQUIRE(delta != 0 && count < 0x1p60, "no range goes from %g to %g in steps of %g", start,
               limit, delta);
    const go_id steps = go_cast(im->graph, go_iota(im, count > 0 ? (int64_t)count : 0), GO_F64);
    return go_op_by(im, GO_OP_ADD, go_op_by(im, GO_OP_MUL, steps, delta), start);
}

static void import_range(go_import *im)
{
    const go_dtype dtype = go_in_type(im, 0)->dtype;
    go_ignore_attr(im, "stash_type"); /* Each element is worked out on its own, in float64. */
    const go_id range = go_dtype_is_float(dtype) ? real_range(im) : integer_range(im);
    go_out(im, 0, go_cast(im->graph, range, dtype));
}

/* Column minus row, for each element of the last two axes. */
static go_id diagonal_numbers(go_import *im, const go_type *type)
{
    GO_REQUIRE(type->rank >= 2, "the input must have at least 2 axes, but is %s",
               go_type_text(im->dims, type).str);
    const go_id rows = go_along_axis(im, go_iota(im, type->dim[type->rank - 2]), 0, 2);
    return go_op2(im, GO_OP_SUB, go_iota(im, type->dim[type->rank - 1]), rows);
}

static void import_eye_like(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const go_id numbers = diagonal_numbers(im, type);
    const go_id on = go_op_by(im, GO_OP_EQ, numbers, (double)go_attr_int(im, "k", 0));
    go_out(im, 0, go_cast(im->graph, on, go_attr_dtype(im, "dtype", type->dtype)));
}

static void import_trilu(go_import *im)
{
    const go_id x = go_in(im, 0), numbers = diagonal_numbers(im, go_in_type(im, 0));
    const go_id k =
        go_has_in(im, 1) ? go_reshape(im->graph, go_in(im, 1), NULL, 0) : int_const(im, 0);
    const go_id kept = go_attr_int(im, "upper", 1) ? go_op2(im, GO_OP_LE, k, numbers)
                                                   : go_op2(im, GO_OP_LE, numbers, k);
    go_out(im, 0, go_where(im->graph, kept, x, go_like(im, x, 0)));
}

/* Uniform in [0, 1) or standard normal, as float64 for that type and otherwise as float32. */
static go_id noise(go_import *im, bool normal, go_dtype dtype, go_attrs shape)
{
    const go_driver *driver = im->state->driver;
    const go_onnx_attr *given = go_onnx_find_attr(im->state->node, "seed");
    int64_t seed = (int64_t)go_hash(0, im->state->node->label, strlen(im->state->node->label));
    if (given && given->kind == GO_ONNX_INT) {
        seed = go_attr_required(im, "seed");
    } else if (given) {
        const double real = go_attr_real(im, "seed", 0);
        memcpy(&seed, &real, sizeof seed);
    }
    GO_REQUIRE(shape.count <= GO_MAX_RANK, "the shape has more than %d axes", GO_MAX_RANK);
    /* The turns of a loop must draw apart: each unrolled one has its own seed, and a body that is
     * called cannot keep to one. */
    seed ^= driver->n_inlined - driver->first_inlined;
    const bool repeats = given && driver->top->graph == &driver->model->graph;
    int64_t attrs[3 + GO_MAX_RANK] = { normal, repeats || driver->options->fixed_seeds,
                                       seed & INT64_MAX };
    for (int i = 0; i < shape.count; i++)
        attrs[3 + i] = shape.at[i];
    const go_id like = go_scalar(im->graph, dtype == GO_F64 ? GO_F64 : GO_F32, 0);
    return go_emit(im->graph, GO_OP_RANDOM, (go_attrs){ attrs, 3 + shape.count }, &like, 1);
}

static go_attrs shape_of(const go_type *type)
{
    return (go_attrs){ type->dim, type->rank };
}

static void import_random(go_import *im)
{
    const bool normal = im->variant, like = strstr(im->op, "Like");
    const go_dtype dtype = go_attr_dtype(im, "dtype", like ? go_in_type(im, 0)->dtype : GO_F32);
    const double shift = go_attr_real(im, normal ? "mean" : "low", 0);
    const double scale =
        normal ? go_attr_real(im, "scale", 1) : go_attr_real(im, "high", 1) - shift;
    const go_attrs shape = like ? shape_of(go_in_type(im, 0)) : go_attr_ints(im, "shape");
    const go_id scaled = go_op_by(im, GO_OP_MUL, noise(im, normal, dtype, shape), scale);
    go_out(im, 0, go_cast(im->graph, go_op_by(im, GO_OP_ADD, scaled, shift), dtype));
}

static void import_bernoulli(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const go_id draw = noise(im, false, type->dtype, shape_of(type));
    const go_id chance = go_cast(im->graph, go_in(im, 0), go_type_of(im->graph, draw)->dtype);
    const go_id hit = go_op2(im, GO_OP_LT, draw, chance);
    go_out(im, 0, go_cast(im->graph, hit, go_attr_dtype(im, "dtype", type->dtype)));
}

/* A draw's class is the number of running totals of the chances that it has passed. */
static void import_multinomial(go_import *im)
{
    const go_dim *dim = go_in_ranked(im, 0, 2, 2)->dim, last = go_dim_sub(im->dims, dim[1], 1);
    const go_id chances = go_softmax(im, go_cast(im->graph, go_in(im, 0), GO_F64), 1U << 1);
    const go_id totals = go_emit(im->graph, GO_OP_CUM_SUM, GO_ATTRS(1), &chances, 1);
    const go_id draws =
        noise(im, false, GO_F64, GO_ATTRS(dim[0], 1, go_attr_size(im, "sample_size", 1, 1)));
    const go_id bounds = go_unsqueeze(im, go_slice_of(im, totals, 1, 0, last), 1U << 2);
    const go_id passed =
        go_cast(im->graph, go_op2(im, GO_OP_LE, bounds, draws), go_attr_dtype(im, "dtype", GO_I32));
    go_out(im, 0, go_squeeze(im, go_reduce(im->graph, GO_OP_REDUCE_SUM, passed, 1U << 1), 1U << 1));
}

static void import_dropout(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    go_require_test_mode(im);
    go_ignore_attr(im, "ratio"); /* It went when the input that asks for training came. */
    const bool training = go_has_in(im, 2) && go_ask_int(im, 2);
    const double ratio = !training ? 0 : go_has_in(im, 1) ? go_ask_real(im, 1) : 0.5;
    GO_REQUIRE(ratio >= 0 && ratio < 1, "the ratio is %g, and must be from 0 up to 1", ratio);
    go_id y = go_in(im, 0);
    go_id kept = go_expand(im->graph, go_scalar(im->graph, GO_BOOL, 1), type->dim, type->rank);
    if (ratio > 0) {
        const go_id draw = noise(im, false, GO_F32, shape_of(type));
        kept = go_op2(im, GO_OP_LE, go_like(im, draw, ratio), draw);
        y = go_where(im->graph, kept, go_op_by(im, GO_OP_DIV, y, 1 - ratio), go_like(im, y, 0));
    } else {
        go_ignore_attr(im, "seed");
    }
    go_out(im, 0, y);
    go_out(im, 1, go_cast(im->graph, kept, im->opset < 10 ? type->dtype : GO_BOOL));
}

GO_IMPORTERS(constant) = {
    { "Bernoulli", import_bernoulli, .attrs = "dtype seed" },
    { "Constant", import_constant,
      .attrs = "sparse_value>=11 value value_float>=12 value_floats>=12 value_int>=12 "
               "value_ints>=12 value_string>=12 value_strings>=12" },
    { "ConstantOfShape", import_constant_of_shape, .attrs = "value" },
    { "Dropout", import_dropout, .attrs = "is_test<7 ratio<12 seed>=12" },
    { "EyeLike", import_eye_like, .attrs = "dtype k" },
    { "Multinomial", import_multinomial, .attrs = "dtype sample_size seed" },
    { "RandomNormal", import_random, true, .attrs = "dtype mean scale seed shape" },
    { "RandomNormalLike", import_random, true, .attrs = "dtype mean scale seed" },
    { "RandomUniform", import_random, false, .attrs = "dtype high low seed shape" },
    { "RandomUniformLike", import_random, false, .attrs = "dtype high low seed" },
    { "Range", import_range, .attrs = "stash_type>=27" },
    { "Shape", import_shape, .attrs = "end>=15 start>=15" },
    { "Size", import_size },
    { "Trilu", import_trilu, .attrs = "upper" },
    { NULL },
};
