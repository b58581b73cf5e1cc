/* Running totals, and selections by rank. */
#include <math.h>

#include "base/number.h"
#include "onnx/import/numeric.h"

static go_id reversed(go_import *im, go_id x, int axis)
{
    const go_dim size = go_type_of(im->graph, x)->dim[axis];
    return go_slice_axis(im->graph, x, (go_slice){ axis, go_dim_sub(im->dims, size, 1), -1, size });
}

static void import_running(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int axis = go_axis(go_ask_int(im, 1), type->rank);
    const bool reverse = go_attr_int(im, "reverse", 0);
    go_id x = reverse ? reversed(im, go_in(im, 0), axis) : go_in(im, 0);
    if (go_attr_int(im, "exclusive", 0)) {
        x = go_pad_axis(im, x, axis, 1, 0, im->variant == GO_OP_CUM_PROD);
        x = go_slice_of(im, x, axis, 0, type->dim[axis]);
    }
    x = go_emit(im->graph, (go_op)im->variant, GO_ATTRS(axis), &x, 1);
    go_out(im, 0, reverse ? reversed(im, x, axis) : x);
}

/* log(e^a + e^b). Equal infinities have no difference. */
static go_id log_add_exp(go_import *im, go_id a, go_id b)
{
    const go_id high = go_op2(im, GO_OP_MAX, a, b);
    const go_id gap = go_op2(im, GO_OP_SUB, go_op2(im, GO_OP_MIN, a, b), high);
    const go_id power = go_where(im->graph, go_op2(im, GO_OP_EQ, a, b), go_like(im, a, 0), gap);
    return go_op2(im, GO_OP_ADD, high, go_op1(im, GO_OP_LOG1P, go_op1(im, GO_OP_EXP, power)));
}

/* No one shift keeps all the prefixes in range. So each place takes in the total that lies 1, 2,
 * 4, ... places before it. */
static void import_log_cum_sum_exp(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int axis = go_axis(go_attr_int(im, "axis", 0), type->rank);
    const int64_t size = go_ask_known(im, type->dim[axis]);
    go_id x = go_in_wide(im, 0);
    for (int64_t reach = 1; reach < size; reach = go_checked_mul(reach, 2)) {
        const go_id earlier = go_slice_of(im, x, axis, 0, size - reach);
        x = log_add_exp(im, x, go_pad_axis(im, earlier, axis, reach, 0, -INFINITY));
    }
    go_out_narrow(im, 0, x);
}

static void import_top_k(go_import *im)
{
    const go_id x = go_in(im, 0);
    const int axis = go_axis(go_attr_int(im, "axis", -1), go_in_type(im, 0)->rank);
    const go_attrs k = im->opset < 10 ? GO_ATTRS(go_attr_size(im, "k", -1, 0)) : go_ask_dims(im, 1);
    GO_REQUIRE(k.count == 1, "K has %d values, but must have one", k.count);
    const go_attrs attrs = GO_ATTRS(axis, k.at[0], go_attr_int(im, "largest", 1) != 0);
    go_ignore_attr(im, "sorted"); /* Without it any order will do. */
    const go_id indices = go_emit(im->graph, GO_OP_TOP_K, attrs, &x, 1);
    go_out(im, 0, go_take_along(im, x, indices, axis));
    go_out(im, 1, indices);
}

static go_id threshold(go_import *im, int i, double otherwise)
{
    if (!go_has_in(im, i))
        return go_scalar(im->graph, GO_F32, otherwise);
    return go_reshape(im->graph, go_in(im, i), NULL, 0);
}

static void import_non_max_suppression(go_import *im)
{
    go_in_ranked(im, 0, 3, 3);
    go_id boxes = go_in_wide(im, 0);
    if (go_attr_int(im, "center_point_box", 0)) {
        const go_id centre = go_slice_of(im, boxes, 2, 0, 2);
        const go_id half = go_op_by(im, GO_OP_MUL, go_slice_of(im, boxes, 2, 2, 2), 0.5);
        const go_id low = go_op2(im, GO_OP_SUB, centre, half);
        boxes = go_join(im, low, go_op2(im, GO_OP_ADD, centre, half), 2);
    }
    const int64_t most = go_has_in(im, 2) ? go_max(go_ask_int(im, 2), 0) : 0;
    const go_id in[] = { boxes, go_in(im, 1), threshold(im, 3, 0), threshold(im, 4, -INFINITY) };
    const go_id rows = go_emit(im->graph, GO_OP_SUPPRESS, GO_ATTRS(most), in, 4);
    const go_dim n_rows = go_type_of(im->graph, rows)->dim[0];
    go_ask_example(im, n_rows);
    const go_id last = go_slice_of(im, rows, 0, go_dim_sub(im->dims, n_rows, 1), 1);
    go_out(im, 0, go_slice_of(im, rows, 0, 0, go_ask_size(im, last)));
}

GO_IMPORTERS(order) = {
    { "CumProd", import_running, GO_OP_CUM_PROD, .attrs = "exclusive reverse" },
    { "CumSum", import_running, GO_OP_CUM_SUM, .attrs = "exclusive reverse" },
    { "LogCumSumExp", import_log_cum_sum_exp, .attrs = "axis" },
    { "NonMaxSuppression", import_non_max_suppression, .attrs = "center_point_box" },
    { "TopK", import_top_k, .attrs = "axis k<10 largest>=11 sorted>=11" },
    { NULL },
};
