#include "rewrite/fusion/decode.h"

#include <limits.h>
#include <math.h>

#include "graph/encoding.h"

enum { MOST_VIEWS = 16, MOST_ZEROS_READ = 1 << 18, MOST_DECODERS = 4 };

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

static uint8_t add_parameter(go_sketch *sketch, go_load parameter)
{
    if (parameter.value == GO_NONE)
        return 0;
    sketch->load[sketch->n_anchor_loads] = parameter;
    return (uint8_t)sketch->n_anchor_loads++;
}

static bool decode_operand(const go_fuser *fuser, go_sketch *sketch, int i)
{
    decoding d;
    if (!find_decoding(fuser, sketch->load[i], &d))
        return false;
    for (int k = 0; k < d.n_decoders; k++) {
        if (fuser->options->plain &&
            !go_share_a_source(sketch->anchor, go_node_of(fuser->graph, d.decoders[k])))
            return false;
        GO_PUSH(fuser->arena, &sketch->decoders, d.decoders[k]);
    }
    if (go_dtype_is_byte(dtype_at(fuser, d.stored)) && node_at(fuser, d.stored)->constant)
        d.stored.bits = (uint8_t)(go_bits_of(fuser->graph, d.stored.value) % CHAR_BIT);
    d.stored.zero = add_parameter(sketch, d.zero);
    d.stored.scale = add_parameter(sketch, d.scale);
    sketch->load[i] = d.stored;
    return true;
}

go_sketch *go_sketch_decoded(const go_fuser *fuser, const go_sketch *sketch, bool both)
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
    if (sketch->anchor->type.dtype == GO_I32 && !both)
        return NULL;
    for (int i = !both; i < 2; i++)
        if (!decode_operand(fuser, &made, i))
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
