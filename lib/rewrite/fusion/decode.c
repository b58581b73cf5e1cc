#include "rewrite/fusion/decode.h"

#include <limits.h>
#include <math.h>

#include "base/number.h"
#include "graph/encoding.h"
#include "graph/halves.h"

enum { MOST_VIEWS = 16, MOST_ZEROS_READ = 1 << 18, MOST_DECODERS = 16 };

/* An absent zero point or scale has the value GO_NONE. */
typedef struct decoding {
    go_load stored, zero, scale;
    go_id decoders[MOST_DECODERS];
    int n_decoders;
} decoding;

/* A load names a class of the term, or a node of a constant's recipe. */
static go_id node_id(const go_fuser *fuser, go_load load)
{
    return go_node_of(fuser->graph, load.value)->constant ? load.value
                                                          : fuser->term->choice[load.value];
}

static const go_node *node_at(const go_fuser *fuser, go_load load)
{
    return go_node_of(fuser->graph, node_id(fuser, load));
}

static go_load operand_of(const go_fuser *fuser, go_load load, int i)
{
    const go_node *node = node_at(fuser, load);
    const bool is_view = go_ops[node->op].kind == GO_VIEW;
    const go_id value = node->constant ? node->in[i] : fuser->term->in[load.value][i];
    return (go_load){ value,
                      go_route_view(fuser->arena, is_view ? node->op : GO_OP_EXPAND,
                                    is_view ? node->attrs : go_dims_of(&node->type), load.route),
                      load.sole && !node->constant && fuser->term->uses[value] == 1 };
}

static go_load past_views(const go_fuser *fuser, go_load load)
{
    for (int views = 0; views < MOST_VIEWS; views++) {
        const go_node *node = node_at(fuser, load);
        if (node->constant ? go_ops[node->op].kind != GO_VIEW : !go_view_fuses(fuser, node))
            break;
        load = operand_of(fuser, load, 0);
    }
    return load;
}

/* Takes the map at `load` into the decoding, and returns its operand `i`. */
static go_load enter(const go_fuser *fuser, decoding *d, go_load load, int i)
{
    if (!node_at(fuser, load)->constant)
        d->decoders[d->n_decoders++] = node_id(fuser, load);
    return operand_of(fuser, load, i);
}

static bool is_all_zeros(const go_fuser *fuser, go_load load)
{
    const go_id id = node_id(fuser, load);
    const int64_t count = go_type_count(go_type_of(fuser->graph, id));
    if (count > MOST_ZEROS_READ || !go_graph_is_cheap(fuser->graph, id))
        return false;
    const go_tensor *values = go_graph_value(fuser->graph, id);
    for (int64_t i = 0; i < count; i++)
        if (go_tensor_real(values, i) != 0)
            return false;
    return true;
}

static go_dtype dtype_at(const go_fuser *fuser, go_load load)
{
    return go_type_of(fuser->graph, load.value)->dtype;
}

/* cast(stored) or cast(stored) - cast(zero). */
static bool find_centred(const go_fuser *fuser, go_load load, decoding *d)
{
    load = past_views(fuser, load);
    if (node_at(fuser, load)->op == GO_OP_SUB) {
        const go_load zero = past_views(fuser, operand_of(fuser, load, 1));
        if (!is_all_zeros(fuser, zero)) {
            if (!go_starts_decoding(fuser->graph, node_at(fuser, zero)))
                return false;
            d->zero = go_load_through_views(fuser, operand_of(fuser, zero, 0));
        }
        load = past_views(fuser, enter(fuser, d, load, 0));
    }
    if (!go_starts_decoding(fuser->graph, node_at(fuser, load)))
        return false;
    d->stored = enter(fuser, d, load, 0);
    if (node_at(fuser, d->stored)->constant)
        d->stored.value = node_id(fuser, d->stored);
    const go_dtype dtype = dtype_at(fuser, d->stored);
    return d->zero.value == GO_NONE ||
           (go_dtype_is_byte(dtype) && dtype_at(fuser, d->zero) == dtype);
}

/* Either factor may be the scale, and a scale may be a half. Bytes are never one. */
static bool find_scaled(const go_fuser *fuser, go_load load, decoding *d)
{
    const decoding before = *d;
    bool found = false;
    for (int i = 0; i < 2 && !(found && go_dtype_is_byte(dtype_at(fuser, d->stored))); i++) {
        decoding own = before;
        const go_load factor = enter(fuser, &own, load, i);
        if (!go_same_shape(&node_at(fuser, factor)->type, &node_at(fuser, load)->type) ||
            !find_centred(fuser, factor, &own))
            continue;
        own.scale = go_load_through_views(fuser, operand_of(fuser, load, !i));
        *d = own;
        found = true;
    }
    return found;
}

static bool find_decoding(const go_fuser *fuser, go_load load, decoding *d)
{
    *d = (decoding){ .zero = { GO_NONE }, .scale = { GO_NONE } };
    load = past_views(fuser, load);
    const go_node *node = node_at(fuser, load);
    if (node->op == GO_OP_MUL && node->type.dtype == GO_F32)
        return find_scaled(fuser, load, d);
    /* A difference of bytes is the same in float32. */
    if (node->op == GO_OP_CAST && node->type.dtype == GO_I32 &&
        go_type_of(fuser->graph, node->in[0])->dtype == GO_F32)
        return find_centred(fuser, enter(fuser, d, load, 0), d) &&
               go_dtype_is_byte(dtype_at(fuser, d->stored));
    return find_centred(fuser, load, d);
}

/* If `*load` is made by `op`, of one operand or of one and this number, moves on to that operand.
 */
static bool undo(const go_fuser *fuser, decoding *d, go_load *load, go_op op, double number)
{
    const go_node *node = node_at(fuser, *load);
    double value;
    if (node->op != op || node->constant ||
        (node->n_in > 1 &&
         !(go_graph_scalar(fuser->graph, node_id(fuser, operand_of(fuser, *load, 1)), &value) &&
           value == number)))
        return false;
    *load = enter(fuser, d, *load, 0);
    return true;
}

/* where(step == 0, 1, step), for step = the largest magnitude along the last axis of x, over 127.
 */
static bool is_step_of(const go_fuser *fuser, decoding *d, go_load scale, go_id x)
{
    const go_node *node = node_at(fuser, scale);
    if (node->op != GO_OP_WHERE)
        return false;
    go_load test = operand_of(fuser, scale, 0), step = operand_of(fuser, scale, 2);
    if (!undo(fuser, d, &scale, GO_OP_WHERE, 1) || !undo(fuser, d, &test, GO_OP_EQ, 0) ||
        test.value != step.value || !undo(fuser, d, &step, GO_OP_DIV, INT8_MAX))
        return false;
    node = node_at(fuser, step);
    return undo(fuser, d, &step, GO_OP_REDUCE_MAX, 0) &&
           node->attrs.at[0] == 1 << (node->type.rank - 1) && undo(fuser, d, &step, GO_OP_ABS, 0) &&
           step.value == x;
}

static bool follow(const go_type *type, const go_type *shape, const go_route *route,
                   go_access *access)
{
    *access = go_access_dense(type, GO_ROW_MAJOR);
    return go_access_view(access, GO_OP_EXPAND, go_dims_of(shape)) &&
           go_route_follow(route, access);
}

/* Whether the load of a scale gives each element of `x` the scale of its own block. */
static bool goes_with(const go_fuser *fuser, go_load scale, go_load x)
{
    const go_type *type = go_type_of(fuser->graph, scale.value);
    go_access own, wanted;
    return follow(type, type, scale.route, &own) &&
           follow(type, go_type_of(fuser->graph, x.value), x.route, &wanted) &&
           go_access_equal(&own, &wanted);
}

/* Whether each row that the load gives is whole rows of its value, in order. */
static bool keeps_blocks(const go_type *type, const go_route *route)
{
    const int64_t block = type->dim[type->rank - 1];
    go_access access;
    if (!follow(type, type, route, &access) || access.offset % block)
        return false;
    const int last = access.first[access.rank] - 1;
    for (int i = 0; i < last; i++)
        if (access.factor[i].stride % block)
            return false;
    return last >= access.first[access.rank - 1] && access.factor[last].stride == 1 &&
           access.factor[last].size % block == 0;
}

/* Goes back from the bytes to the floats that they were rounded from. */
static bool find_rounding(const go_fuser *fuser, decoding *d)
{
    go_load load = past_views(fuser, d->stored);
    if (dtype_at(fuser, load) != GO_I8 || d->zero.value != GO_NONE || d->scale.value == GO_NONE ||
        !undo(fuser, d, &load, GO_OP_CAST, 0) || !undo(fuser, d, &load, GO_OP_MIN, INT8_MAX) ||
        !undo(fuser, d, &load, GO_OP_MAX, INT8_MIN) || !undo(fuser, d, &load, GO_OP_ROUND, 0) ||
        node_at(fuser, load)->op != GO_OP_DIV || dtype_at(fuser, load) != GO_F32)
        return false;
    const go_load divisor = past_views(fuser, operand_of(fuser, load, 1));
    go_load x = enter(fuser, d, load, 0);
    const go_type *type = go_type_of(fuser->graph, x.value);
    if (divisor.value != d->scale.value || !is_step_of(fuser, d, divisor, x.value) ||
        !goes_with(fuser, divisor, x) || !goes_with(fuser, d->scale, x) ||
        type->dim[type->rank - 1] > UINT16_MAX || !keeps_blocks(type, x.route))
        return false;
    x.rounding = (uint16_t)type->dim[type->rank - 1];
    x.sole = false;
    d->stored = x;
    d->scale.value = GO_NONE;
    return true;
}

static int bits_at(const go_fuser *fuser, go_load load)
{
    return load.value == GO_NONE            ? 0
           : node_at(fuser, load)->constant ? go_bits_of(fuser->graph, node_id(fuser, load))
                                            : CHAR_BIT;
}

static bool holds_float16(const go_fuser *fuser, go_load load)
{
    const go_node *node = load.value == GO_NONE ? NULL : node_at(fuser, past_views(fuser, load));
    return node && go_is_widening(fuser->graph, node) &&
           go_type_of(fuser->graph, node->in[0])->dtype == GO_F16;
}

static uint8_t add_parameter(go_sketch *sketch, go_load parameter)
{
    if (parameter.value == GO_NONE)
        return 0;
    sketch->load[sketch->n_anchor_loads] = parameter;
    return (uint8_t)sketch->n_anchor_loads++;
}

static bool decode_operand(const go_fuser *fuser, go_sketch *sketch, int i, bool rounded)
{
    decoding d;
    if (!find_decoding(fuser, sketch->load[i], &d) || (rounded && !find_rounding(fuser, &d)))
        return false;
    for (int k = 0; k < d.n_decoders; k++) {
        if (fuser->options->plain &&
            !go_share_a_source(sketch->anchor, go_node_of(fuser->graph, d.decoders[k])))
            return false;
        GO_PUSH(fuser->arena, &sketch->decoders, d.decoders[k]);
    }
    if (go_dtype_is_byte(dtype_at(fuser, d.stored)))
        d.stored.bits =
            (uint8_t)(go_max(bits_at(fuser, d.stored), bits_at(fuser, d.zero)) % CHAR_BIT);
    d.stored.half_scales = holds_float16(fuser, d.scale);
    d.stored.zero = add_parameter(sketch, d.zero);
    d.stored.scale = add_parameter(sketch, d.scale);
    sketch->load[i] = d.stored;
    return true;
}

go_sketch *go_sketch_decoded(const go_fuser *fuser, const go_sketch *sketch, go_left_operand left)
{
    if (!fuser->target->backend->decodes || !sketch->anchor ||
        !go_is_contraction(sketch->anchor->op))
        return NULL;
    go_load load[GO_MAX_OPERANDS] = { sketch->load[0], sketch->load[1] };
    go_sketch made = *sketch;
    made.load = load;
    made.best_ns = INFINITY;
    made.decodes = true;
    made.decoders = (go_ints){ 0 };
    if ((sketch->anchor->type.dtype == GO_I32 && left != GO_LEFT_DECODED) ||
        (sketch->anchor->op != GO_OP_MATMUL && left == GO_LEFT_ROUNDED))
        return NULL;
    for (int i = left == GO_LEFT_AS_IT_IS; i < 2; i++)
        if (!decode_operand(fuser, &made, i, !i && left == GO_LEFT_ROUNDED))
            return NULL;

    const int count = made.n_anchor_loads;
    if (sketch->n_loads + count - sketch->n_anchor_loads > GO_MAX_OPERANDS)
        return NULL;
    made.load = sketch->load;
    made.n_anchor_loads = sketch->n_anchor_loads;
    made = go_sketch_with_loads(fuser->arena, &made, load, count);
    for (int i = 0; i < sketch->decoders.count; i++)
        GO_PUSH(fuser->arena, &made.decoders, sketch->decoders.at[i]);
    return GO_COPY(fuser->arena, &made, 1);
}

go_sketch *go_sketch_halved(const go_fuser *fuser, const go_sketch *sketch)
{
    const go_id weights = node_id(fuser, go_load_through_views(fuser, sketch->load[1]));
    if (!fuser->target->backend->decodes || fuser->target->keeps_halves || fuser->options->plain)
        return NULL;
    const go_dtype half = go_exact_half_of(fuser->graph, weights);
    if (!half)
        return NULL;
    go_sketch *made = GO_COPY(fuser->arena, sketch, 1);
    made->load = GO_COPY(fuser->arena, sketch->load, sketch->n_loads);
    made->load[1].bits = half == GO_F16 ? GO_F16_FRACTION : GO_BF16_FRACTION;
    made->best_ns = INFINITY;
    made->decodes = true;
    return made;
}
