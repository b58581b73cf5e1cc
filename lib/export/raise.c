/* Operators that stand for several primitives. Constants must match exactly. */
#include <string.h>

#include "export/ways.h"
#include "rewrite/egraph/match.h"

typedef struct raising {
    int since; /* The first opset that has the operator. */
    /* A pattern, in which <a|b> is either text. */
    const char *from;
    go_form *(*build)(const go_exporter *ex, const go_match *match); /* NULL to decline. */
} raising;

typedef struct variant {
    const raising *raising;
    const go_pattern *pattern;
    go_names names;
} variant;

struct go_raiser {
    go_ways *ways;
    GO_VEC(variant) variants;
    const raising *current;
};

/* GO_NONE where this variant of the pattern lacks the name. */
static go_id bound(const go_match *match, const char *name)
{
    return go_names_find(match->names, name) < 0 ? GO_NONE : go_match_id(match, name);
}

/* Whether the other operands broadcast to this one, and not the other way round. */
static bool gives_shape(const go_match *match, const char *name)
{
    return go_same_shape(go_match_type(match, name), go_type_of(match->graph, match->root));
}

/* A constant as a tensor of `type`'s axes `first` up to `end`, if it varies along no other. */
static go_id spread(go_graph *graph, go_id constant, const go_type *type, int first, int end)
{
    const go_type *given = go_type_of(graph, constant);
    const int missing = type->rank - given->rank;
    go_dim own[GO_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++) {
        own[axis] = axis < missing ? 1 : given->dim[axis - missing];
        if (axis >= first && axis < end ? !go_dim_known(type->dim[axis]) : own[axis] != 1)
            return GO_NONE;
    }
    return go_expand(graph, go_reshape(graph, constant, own + first, end - first),
                     type->dim + first, end - first);
}

static go_form *conv_with_bias(const go_exporter *ex, const go_match *match)
{
    if (!gives_shape(match, "c"))
        return NULL;
    const go_id bias = spread(ex->graph, bound(match, "!b"), go_match_type(match, "c"), 1, 2);
    go_form *form = bias == GO_NONE ? NULL : go_primitive_form(ex, bound(match, "c"));
    if (form)
        GO_PUSH(ex->arena, &form->in, bias);
    return form;
}

static go_form *gemm(const go_exporter *ex, const go_match *match)
{
    const go_id in[] = { bound(match, "?x"), bound(match, "?w"), bound(match, "?c") };
    if (!gives_shape(match, "c") || go_match_type(match, "c")->rank != 2 ||
        go_type_of(ex->graph, in[0])->rank != 2 || go_type_of(ex->graph, in[1])->rank != 2 ||
        !go_primitive_form(ex, bound(match, "c")))
        return NULL;
    go_form *form = go_form_new(ex, "Gemm", in, in[2] == GO_NONE ? 2 : 3);
    if (bound(match, "a") != GO_NONE)
        go_form_int(ex, form, "transA", 1);
    if (bound(match, "b") != GO_NONE)
        go_form_int(ex, form, "transB", 1);
    return form;
}

/* The first axis that a reduction covers, if it covers all from there on; or else -1. */
static int first_of_last_axes(const go_node *reduce)
{
    for (int axis = 0; axis < reduce->type.rank; axis++)
        if (reduce->attrs.at[0] == (1 << reduce->type.rank) - (1 << axis))
            return axis;
    return -1;
}

/* Every reduction in a match must cover the same axes of a value of one rank. */
static bool reductions_agree(const go_match *match)
{
    const go_node *first = go_match_node(match, "r");
    for (int i = 0; i < match->n_nodes; i++) {
        const go_node *node = go_node_of(match->graph, match->nodes[i]);
        if (go_ops[node->op].kind == GO_REDUCE &&
            (node->attrs.at[0] != first->attrs.at[0] || node->type.rank != first->type.rank))
            return false;
    }
    return true;
}

/* These operators take their statistics in float32, so a double would lose precision. */
static go_form *norm(const go_exporter *ex, const go_match *match, const char *op_type)
{
    const go_type *type = go_match_type(match, "?x");
    const int axis = first_of_last_axes(go_match_node(match, "r"));
    double epsilon;
    if (type->dtype != GO_F32 || axis < 0 || !gives_shape(match, "?x") ||
        !reductions_agree(match) || go_match_type(match, "r")->rank != type->rank ||
        !go_graph_scalar(ex->graph, bound(match, "!e"), &epsilon))
        return NULL;
    go_id in[] = { bound(match, "?x"), bound(match, "!g"), bound(match, "!b") };
    const int n_in = in[2] == GO_NONE ? 2 : 3;
    if (in[1] == GO_NONE)
        in[1] = go_scalar(ex->graph, GO_F32, 1);
    for (int i = 1; i < n_in; i++) {
        in[i] = spread(ex->graph, in[i], type, axis, type->rank);
        if (in[i] == GO_NONE)
            return NULL;
    }
    go_form *form = go_form_new(ex, op_type, in, n_in);
    go_form_int(ex, form, "axis", axis - type->rank);
    go_onnx_set_attr(ex->arena, &form->node, "epsilon", GO_ONNX_FLOAT, &(float){ epsilon }, 1);
    return form;
}

static go_form *layer_norm(const go_exporter *ex, const go_match *match)
{
    return norm(ex, match, "LayerNormalization");
}

static go_form *rms_norm(const go_exporter *ex, const go_match *match)
{
    return norm(ex, match, "RMSNormalization");
}

static go_form *gelu(const go_exporter *ex, const go_match *match)
{
    if (go_match_type(match, "?x")->dtype != GO_F32 || !gives_shape(match, "?x"))
        return NULL;
    go_form *form = go_form_new(ex, "Gelu", (go_id[]){ bound(match, "?x") }, 1);
    if (bound(match, "tanh") != GO_NONE)
        go_onnx_set_attr(ex->arena, &form->node, "approximate", GO_ONNX_STRING,
                         (const char *[]){ "tanh" }, 1);
    return form;
}

/* Before opset 13, Softmax covered all the axes from one on; since then, just the one. */
static go_form *softmax(const go_exporter *ex, const go_match *match)
{
    const go_node *reduce = go_match_node(match, "r");
    int axis = ex->opset < 13 ? first_of_last_axes(reduce) : -1;
    for (int i = 0; ex->opset >= 13 && i < reduce->type.rank; i++)
        if (reduce->attrs.at[0] == 1 << i)
            axis = i;
    if (axis < 0 || reduce->type.dtype == GO_BF16 || !reductions_agree(match))
        return NULL;
    go_form *form = go_form_new(ex, "Softmax", (go_id[]){ bound(match, "?x") }, 1);
    go_form_int(ex, form, "axis", axis);
    return form;
}

#define MATRIX(label, name) "<" name "|(transpose:" label "[1,0] " name ")>"
#define PRODUCT "(matmul:c " MATRIX("a", "?x") " " MATRIX("b", "?w") ")"

#define DEVIATION(d) "(sqrt (add (reduce_mean:r <(mul " d " " d ")|(pow " d " 2)>) !e))"
#define NORMALISED(d) "<(div " d " " DEVIATION(d) ")|(mul " d " (div 1 " DEVIATION(d) "))>"
#define SCALED(d) "<" NORMALISED(d) "|(mul " NORMALISED(d) " !g)>"
#define CENTRED "(sub ?x (reduce_mean ?x))"

#define ERF_GATE "(erf <(div ?x 1.4142135623730951)|(mul ?x 0.7071067811865476)>)"
#define CUBIC "(add ?x (mul <(pow ?x 3)|(mul (mul ?x ?x) ?x)> 0.044715))"
#define GATE "(add <" ERF_GATE "|(tanh:tanh (mul " CUBIC " 0.7978845608028654))> 1)"

#define POWERS "(exp (sub ?x (reduce_max:r ?x)))"

static const raising raisings[] = {
    { 7, "(add (<conv|conv_transpose>:c ?x ?w) !b)", conv_with_bias },
    { 7, "(add " PRODUCT " ?c)", gemm },
    { 11,
      "<(matmul:c (transpose:a[1,0] ?x) " MATRIX("b",
                                                 "?w") ")|(matmul:c ?x (transpose:b[1,0] ?w))>",
      gemm },
    { 17, "<" SCALED(CENTRED) "|(add " SCALED(CENTRED) " !b)>", layer_norm },
    { 23, SCALED("?x"), rms_norm },
    { 20, "(mul <(mul ?x 0.5) " GATE "|(mul ?x " GATE ") 0.5|(mul " GATE " 0.5) ?x>)", gelu },
    { 7, "(div " POWERS " (reduce_sum " POWERS "))", softmax },
};

/* Parses every text that `from` stands for, opening the first choice in it each time. */
static void add_variants(go_raiser *raiser, const raising *r, const char *from)
{
    go_arena *arena = raiser->ways->exporter.arena;
    const char *open = strchr(from, '<');
    if (!open) {
        variant v = { r };
        v.pattern = go_pattern_parse(arena, &from, &v.names);
        GO_PUSH(arena, &raiser->variants, v);
        return;
    }
    GO_VEC(const char *) marks = { 0 }; /* The '<', each '|' of its own, and its '>'. */
    int depth = 0;
    for (const char *at = open; at == open || depth; at++) {
        depth += *at == '<';
        if (depth == 1 && strchr("<|>", *at))
            GO_PUSH(arena, &marks, at);
        depth -= *at == '>';
    }
    for (int i = 0; i + 1 < marks.count; i++)
        add_variants(raiser, r,
                     go_format(arena, "%.*s%.*s%s", (int)(open - from), from,
                               (int)(marks.at[i + 1] - marks.at[i] - 1), marks.at[i] + 1,
                               marks.at[marks.count - 1] + 1));
}

go_raiser *go_raiser_new(go_ways *ways)
{
    go_raiser *raiser = GO_NEW(ways->exporter.arena, go_raiser, 1);
    raiser->ways = ways;
    for (int i = 0; i < GO_COUNT(raisings); i++)
        if (ways->exporter.opset >= raisings[i].since)
            add_variants(raiser, &raisings[i], raisings[i].from);
    return raiser;
}

static void found(const go_match *match, void *user)
{
    const go_raiser *raiser = user;
    const go_form *form = raiser->current->build(&raiser->ways->exporter, match);
    const go_id contraction = bound(match, "c");
    if (form)
        go_ways_add_form(raiser->ways, match->root,
                         contraction == GO_NONE ? match->root : contraction, form);
}

void go_raise(go_raiser *raiser, go_id id)
{
    go_egraph *egraph = raiser->ways->egraph;
    for (int i = 0; i < raiser->variants.count; i++) {
        const variant *v = &raiser->variants.at[i];
        raiser->current = v->raising;
        go_match_each(&(go_match){ egraph, egraph->graph, id, &v->names }, v->pattern, found,
                      raiser);
    }
}
