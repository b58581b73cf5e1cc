/* A template may come from a file, so every number is checked as it is read. */
#include <limits.h>
#include <math.h>

#include "base/number.h"
#include "rewrite/fusion/stage.h"
#include "rewrite/template.h"

#define MOST_ELEMENTS (INT64_C(1) << 48)

typedef struct parser {
    go_arena *arena, *scratch;
    go_attrs words; /* Those that are left. */
    const go_op *ops;
    const go_target *target;
    go_graph *graph;         /* Of the stage in hand. */
    GO_VEC(go_stored) ports; /* For each of its nodes. One that is not stored has no type. */
} parser;

static int64_t get(parser *p, int64_t least, int64_t most)
{
    GO_REQUIRE(p->words.count > 0 && *p->words.at >= least && *p->words.at <= most,
               "a kernel's template is not well formed");
    p->words.count--;
    return *p->words.at++;
}

static go_attrs get_list(parser *p, int most)
{
    const int count = (int)get(p, 0, go_min(most, p->words.count - 1));
    const go_attrs list = { p->words.at, count };
    p->words = (go_attrs){ list.at + count, p->words.count - count };
    return list;
}

static go_dtype get_dtype(parser *p)
{
    const go_dtype dtype = (go_dtype)get(p, 1, UINT8_MAX);
    GO_REQUIRE(go_dtype_bytes(dtype), "a kernel's template has an unknown element type");
    return dtype;
}

static go_type get_shape(parser *p, go_dtype dtype)
{
    go_type type = { dtype, (int)get(p, 0, GO_MAX_RANK) };
    for (int64_t axis = 0, room = MOST_ELEMENTS; axis < type.rank; axis++) {
        type.dim[axis] = get(p, 0, room);
        room /= go_max(type.dim[axis], 1);
    }
    return type;
}

/* `type` gets the shape of what lies there. */
static go_stored get_place(parser *p, go_type *type)
{
    go_stored place = { .buffer = (int)get(p, GO_HANDED_ON, GO_MOST_TEMPLATE_BUFFERS - 1) };
    place.dtype = get_dtype(p);
    const go_order order = (go_order)get(p, 0, GO_N_ORDERS - 1);
    *type = get_shape(p, place.dtype);
    place.access = go_access_dense(type, order);
    for (int64_t depth = get(p, 0, INT32_MAX); depth > 0; depth--) {
        go_slice slot = { get(p, 0, type->rank - 1), .step = 1 };
        slot.start = get(p, 0, type->dim[slot.axis]);
        type->dim[slot.axis] = slot.count = get(p, 0, type->dim[slot.axis] - slot.start);
        GO_REQUIRE(go_access_view(&place.access, GO_OP_SLICE, GO_ATTRS_OF(&slot)),
                   "a part of a concat has no access");
    }
    return place;
}

/* A weight is an input too, with none of its elements at hand. */
static go_id get_port(parser *p)
{
    const go_dtype dtype = get_dtype(p);
    const bool constant = get(p, 0, 1);
    const unsigned looks = (unsigned)get(p, 0, UINT8_MAX);
    get_list(p, INT32_MAX);
    go_type type;
    const go_stored port = get_place(p, &type);
    type.dtype = dtype;
    const go_id id =
        go_type_count(&type) ? go_input(p->graph, &type) : go_const(p->graph, &type, NULL);
    go_node *node = p->graph->nodes.at[id];
    node->constant = constant;
    node->looks = looks;
    node->effort = INFINITY;
    GO_RESERVE(p->scratch, &p->ports, id + 1);
    p->ports.at[id] = port;
    return id;
}

static go_id get_scalar(parser *p)
{
    go_type type = { get_dtype(p) };
    type.rank = (int)get(p, 0, GO_MAX_RANK);
    for (int axis = 0; axis < type.rank; axis++)
        type.dim[axis] = 1;
    uint64_t bits = (uint64_t)get(p, 0, type.dtype == GO_BOOL ? 1 : UINT32_MAX);
    bits |= (uint64_t)get(p, 0, UINT32_MAX) << 32;
    return go_const(p->graph, &type, &bits);
}

static go_id get_node(parser *p, const go_id *earlier, int count)
{
    const go_op op = p->ops[get(p, 0, GO_N_OPS - 1)];
    if (op == GO_OP_INPUT || op == GO_OP_CONST)
        return op == GO_OP_INPUT ? get_port(p) : get_scalar(p);
    if (op == GO_OP_OPAQUE) {
        const go_type type = get_shape(p, get_dtype(p));
        return go_input(p->graph, &type);
    }
    GO_REQUIRE(op != GO_OP_NONE && op != GO_OP_CONCAT,
               "a kernel's template has a primitive that no stage computes");
    go_id in[GO_MAX_OPERANDS];
    const int n_in = (int)get(p, 1, GO_MAX_OPERANDS);
    for (int i = 0; i < n_in; i++)
        in[i] = earlier[get(p, 0, count - 1)];
    const go_id id = go_emit(p->graph, op, get_list(p, INT32_MAX), in, n_in);
    if (go_node_of(p->graph, id)->n_in) /* What the search left to the run stays there. */
        p->graph->nodes.at[id]->constant = false;
    return id;
}

/* Each node is a class of its own. */
static go_term term_of(const parser *p, go_id root)
{
    const int count = p->graph->nodes.count;
    const go_term term = { go_egraph_new(p->scratch, p->graph), GO_NEW(p->scratch, go_id, count),
                           GO_NEW(p->scratch, go_id *, count), GO_NEW(p->scratch, int, count),
                           GO_NEW(p->scratch, bool, count) };
    term.uses[root] = 1;
    for (go_id id = count - 1; id >= 0; id--) {
        const go_node *node = go_node_of(p->graph, id);
        term.choice[id] = id;
        term.in[id] = GO_COPY(p->scratch, node->in, node->n_in);
        for (int i = 0; i < node->n_in && term.uses[id]; i++)
            term.uses[node->in[i]]++;
    }
    return term;
}

static int get_anchor_loads(parser *p, const go_id *nodes, int n_nodes, go_load *loads)
{
    const int count = (int)get(p, 0, GO_MAX_OPERANDS);
    for (go_load *load = loads; load < loads + count; load++) {
        *load = (go_load){ nodes[get(p, 0, n_nodes - 1)] };
        load->zero = (uint8_t)get(p, 0, count - 1);
        load->scale = (uint8_t)get(p, 0, count - 1);
        load->bits = (uint8_t)get(p, 0, GO_F16_FRACTION);
        load->half_scales = get(p, 0, 1);
        load->rounding = (uint16_t)get(p, 0, UINT16_MAX);
    }
    return count;
}

/* False unless the load is of something stored, through views that an access can say. */
static bool follow(const parser *p, go_load load, bool is_parameter, go_stored *stored)
{
    for (const go_node *node;
         go_ops[(node = go_node_of(p->graph, load.value))->op].kind == GO_VIEW;)
        load =
            (go_load){ node->in[0], go_route_view(p->scratch, node->op, node->attrs, load.route) };
    *stored = p->ports.at[load.value];
    stored->value = load.value;
    return stored->dtype &&
           (is_parameter ? go_route_follow_blocks : go_route_follow)(load.route, &stored->access);
}

/* NULL if the sketch is not of the whole stage. */
static const go_stage *stage_of(parser *p, const go_sketch *found, const go_load *anchor_loads,
                                int n_anchor_loads, go_stored out)
{
    const int added = n_anchor_loads - found->n_anchor_loads;
    if (added < 0 || (added && !found->anchor) || found->n_loads + added > GO_MAX_OPERANDS)
        return NULL;
    const go_sketch sketch = go_sketch_with_loads(p->scratch, found, anchor_loads, n_anchor_loads);
    go_stored in[GO_MAX_OPERANDS];
    for (int i = 0; i < sketch.n_loads; i++)
        if (!follow(p, sketch.load[i], i >= found->n_anchor_loads && i < n_anchor_loads, &in[i]))
            return NULL;
    GO_REQUIRE(!added || go_is_contraction(found->anchor->op), "an anchor has too many operands");
    go_stage stage;
    go_operand operand[GO_MAX_OPERANDS];
    if (!go_route_follow(sketch.out, &out.access) ||
        !go_stage_of_sketch(&stage, operand, p->graph, &sketch, in, &out))
        return NULL;
    for (int i = 0; i < found->n_anchor_loads; i++)
        GO_REQUIRE(go_same_shape(&operand[i].type, go_type_of(p->graph, anchor_loads[i].value)),
                   "an anchor's operand has the wrong shape");
    stage.operand = GO_COPY(p->arena, operand, stage.n_operands);
    stage.instr = GO_COPY(p->arena, stage.instr, stage.n_instrs);
    stage.attrs.at = GO_COPY(p->arena, stage.attrs.at, stage.attrs.count);
    return GO_COPY(p->arena, &stage, 1);
}

static const go_stage *get_stage(parser *p, go_type *result)
{
    p->graph = go_graph_new(p->scratch);
    p->ports.capacity = 0;
    const int count = (int)get(p, 1, p->words.count);
    go_id *nodes = GO_NEW(p->scratch, go_id, count);
    for (int i = 0; i < count; i++)
        nodes[i] = get_node(p, nodes, i);
    GO_RESERVE(p->scratch, &p->ports, p->graph->nodes.count);
    const go_id root = nodes[count - 1];
    const go_node *top = go_node_of(p->graph, root);
    go_load anchor_loads[GO_MAX_OPERANDS];
    const int n_anchor_loads = get_anchor_loads(p, nodes, count, anchor_loads);
    const go_stored out = get_place(p, result);
    GO_REQUIRE(go_same_shape(result, &top->type), "a kernel's result does not fit its place");

    const go_term term = term_of(p, root);
    const go_fuser fuser = { p->scratch, p->graph, &term, p->target, &(go_search_options){ 0 } };
    go_sketch copy = { .domain = top->type,
                       .n_loads = 1,
                       .n_instrs = 1,
                       .load = &(go_load){ root },
                       .instr = &(go_instr){ GO_OP_INPUT, top->type.dtype } };
    go_sketch *sketches[GO_MAX_SKETCHES] = { &copy };
    const int n_sketches = top->n_in ? go_sketch_value(&fuser, root, 0, sketches) : 1;
    const go_stage *stage = NULL;
    for (int i = 0; i < n_sketches && !stage; i++)
        stage = stage_of(p, sketches[i], anchor_loads, n_anchor_loads, out);
    GO_REQUIRE(stage, "a kernel's work does not fuse at these sizes");
    return stage;
}

go_kernel go_template_read(go_arena *arena, go_attrs words, const go_op *ops,
                           const go_target *target, go_type results[GO_MAX_STAGES])
{
    parser p = { arena, go_arena_new(), words, ops, target };
    go_kernel body = { (int)get(&p, 1, GO_MAX_STAGES) };
    for (int i = 0; i < body.n_stages; i++)
        body.stage[i] = get_stage(&p, &results[i]);
    go_arena_free(p.scratch);
    return body;
}
