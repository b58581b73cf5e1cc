/* Fills the space along one term. It works back from the outputs, and offers kernels only for the
 * values that some kernel already on offer reads, so the insides of a fusion get no classes. */
#include <math.h>
#include <string.h>

#include "graph/encoding.h"
#include "rewrite/egraph/saturate.h"
#include "rewrite/fusion/chain.h"
#include "rewrite/fusion/decode.h"
#include "rewrite/fusion/joint.h"
#include "rewrite/fusion/layout.h"
#include "rewrite/fusion/repeat.h"
#include "rewrite/fusion/stage.h"

enum { MOST_COMBINATIONS = 16, MOST_READINGS = 2 * GO_N_ORDERS, FEW_ROWS = 64 };

/* Layouts of one sketch that cost this many times its cheapest are not chained; and on the general
 * algorithm, not offered. */
static const double chain_margin = 2, general_margin = 8;

typedef struct offered {
    go_link link;
    const go_sketch *sketch;
    const go_kernel *best;
} offered;

typedef struct offerer {
    go_fuser fuser;
    go_space *space;
    go_layouts layouts;
    bool *wanted;
    GO_VEC(offered) offered; /* For the value in hand. */
    GO_VEC(go_link) links;
} offerer;

/* One way to read a load. */
typedef struct reading {
    int place;
    go_access access;
    bool sole;
    const go_route *route;
} reading;

static const go_place *place_at(const offerer *o, int place)
{
    return &o->space->places.at[place];
}

static bool read_in(const offerer *o, go_load load, go_order order, reading *r)
{
    r->place = go_place_in(&o->layouts, load.value, order);
    r->access = place_at(o, r->place)->access;
    r->sole = load.sole;
    r->route = load.route;
    return go_route_follow(load.route, &r->access);
}

static bool read_parameter_in(const offerer *o, go_load load, go_order order, reading *r)
{
    read_in(o, (go_load){ load.value, NULL, load.sole }, order, r);
    r->route = load.route;
    return go_route_follow_blocks(load.route, &r->access);
}

static void add(offerer *o, int owner, const go_launch *launch, int n_launches, const int *needs,
                int n_needs)
{
    go_space_add(o->space, owner, launch, n_launches, needs, n_needs);
    for (int i = 0; i < n_needs; i++)
        o->wanted[place_at(o, needs[i] / 2)->value] = true;
    for (int i = 0; i < n_launches; i++)
        for (int b = 1; b < launch[i].body->n_buffers; b++)
            o->wanted[place_at(o, launch[i].place[b])->value] = true;
}

static go_making *making_of(const offerer *o, const go_sketch *sketch, const reading *in, int out)
{
    if (!o->space->keeps_makings)
        return NULL;
    go_arena *arena = o->space->arena;
    int *place = GO_NEW(arena, int, sketch->n_loads);
    for (int i = 0; i < sketch->n_loads; i++)
        place[i] = in[i].place;
    go_load *load = GO_COPY(arena, sketch->load, sketch->n_anchor_loads);
    for (int i = 0; i < sketch->n_anchor_loads; i++)
        load[i].route = go_route_copy(arena, in[i].route);
    const go_making making = { o->fuser.term, place_at(o, out)->value, place,
                               load,          sketch->n_loads,         out,
                               { GO_NONE } };
    return GO_COPY(arena, &making, 1);
}

/* Makes the stage, and asks the backend about it. The link's body is NULL if there is no stage. */
static go_link link_of(const offerer *o, const go_sketch *sketch, const go_work *work,
                       const reading *in, const reading *out)
{
    go_stored stored[GO_MAX_OPERANDS];
    int place[GO_MAX_OPERANDS + 1] = { out->place }, n_buffers = 1;
    uint32_t shared = 0;
    for (int i = 0; i < sketch->n_loads; i++) {
        const go_place *from = place_at(o, in[i].place);
        int buffer = 1;
        while (buffer < n_buffers && place[buffer] != in[i].place)
            buffer++;
        place[buffer] = in[i].place;
        n_buffers += buffer == n_buffers;
        shared |= (uint32_t)!in[i].sole << buffer;
        stored[i] = (go_stored){ buffer, from->value, from->dtype, in[i].access };
    }
    const go_stored result = { .dtype = place_at(o, out->place)->dtype, out->access };
    go_stage stage;
    go_operand operand[GO_MAX_OPERANDS];
    if (!go_stage_of_sketch(&stage, operand, o->fuser.graph, sketch, stored, &result))
        return (go_link){ 0 };
    return (go_link){ { go_space_body(o->space, &stage, n_buffers),
                        GO_COPY(o->fuser.arena, place, n_buffers), work,
                        making_of(o, sketch, in, out->place) },
                      ~shared };
}

static go_work *work_of(const offerer *o, const go_id *nodes, int count, bool anchored)
{
    go_arena *arena = o->space->arena;
    go_work *work = GO_NEW(arena, go_work, 1);
    int of_kind[GO_OTHER + 1] = { 0 };
    for (int i = 0; i < count; i++) {
        const go_node *node = go_node_of(o->fuser.graph, nodes[i]);
        GO_PUSH(arena, &work->nodes, nodes[i]);
        work->sources = go_set_union(arena, work->sources, node->sources);
        of_kind[go_ops[node->op].kind]++;
    }
    if (work->sources.count > 1 && count - of_kind[GO_VIEW] > 1 && !o->fuser.options->plain)
        work->steps = 1U << (anchored             ? GO_STEP_EPILOGUE
                             : of_kind[GO_REDUCE] ? GO_STEP_ROW
                                                  : GO_STEP_MAP);
    if (work->sources.count > 1 && of_kind[GO_VIEW] > 0 && count > 1)
        work->steps |= 1U << GO_STEP_VIEW;
    return work;
}

static const go_work *work_of_sketch(const offerer *o, const go_sketch *sketch)
{
    go_arena *arena = o->space->arena;
    go_work *work = work_of(o, sketch->members.at, sketch->members.count, sketch->anchor != NULL);
    for (int i = 0; i < sketch->decoders.count; i++) {
        const go_node *decoder = go_node_of(o->fuser.graph, sketch->decoders.at[i]);
        GO_PUSH(arena, &work->nodes, sketch->decoders.at[i]);
        /* Products that each decode one operand for themselves do none of each other's work. */
        if (!sketch->anchor || !go_share_a_source(sketch->anchor, decoder))
            work->sources = go_set_union(arena, work->sources, decoder->sources);
    }
    for (int i = 0; i < sketch->repeats.count; i++) {
        const go_set sources = go_node_of(o->fuser.graph, sketch->repeats.at[i])->sources;
        GO_PUSH(arena, &work->nodes, sketch->repeats.at[i]);
        if (o->fuser.repeated[go_egraph_find(o->space->egraph, sketch->repeats.at[i])])
            work->steps |= 1U << GO_STEP_REPEAT;
        if (sources.count == 1) /* Layers that have equal masks do none of each other's work. */
            work->sources = go_set_union(arena, work->sources, sources);
    }
    if (sketch->decodes || sketch->decoders.count)
        work->steps |= 1U << GO_STEP_DECODE;
    return work;
}

static bool copy_launch(const offerer *o, const go_type *type, const go_work *work,
                        const reading *from, const reading *to, go_launch *launch)
{
    const go_sketch copy = { .domain = *type,
                             .n_loads = 1,
                             .n_instrs = 1,
                             .instr = &(go_instr){ GO_OP_INPUT, type->dtype } };
    *launch = link_of(o, &copy, work, from, to).launch;
    return launch->body && go_space_best(o->space, launch);
}

/* An anchor reads its operand through any views, or has it stored first in the form that it sees.
 */
static int anchor_readings(const offerer *o, go_load load, bool is_parameter, reading *readings)
{
    const go_load loads[] = { go_load_through_views(&o->fuser, load), load };
    int count = 0;
    for (int i = 0; i < 1 + (loads[0].value != load.value); i++) {
        for (int order = 0; order < go_layout_of(&o->layouts, loads[i].value)->n_orders; order++) {
            bool is_new =
                (is_parameter ? read_parameter_in : read_in)(o, loads[i], order, &readings[count]);
            for (int k = 0; k < count && is_new; k++)
                is_new = !go_access_equal(&readings[k].access, &readings[count].access);
            count += is_new;
        }
    }
    return count;
}

static bool is_general(const go_kernel *kernel)
{
    return kernel->algorithm[0].general;
}

/* Tries one choice of readings with each layout of the result. Returns whether any is tuned. */
static bool offer_stores(offerer *o, go_id value, go_sketch *sketch, const go_work *work,
                         const reading *in)
{
    const bool once = sketch->anchor && go_ops[sketch->anchor->op].unique;
    bool tuned = false;
    for (int order = 0; order < (once ? 1 : go_layout_of(&o->layouts, value)->n_orders); order++) {
        reading out;
        if (!read_in(o, (go_load){ value, sketch->out }, order, &out) ||
            (order == GO_CHANNELS_LAST &&
             go_options_disable(o->fuser.options, go_fusion_step_names[GO_STEP_CHANNELS_LAST],
                                work->sources)))
            continue;
        const go_link link = link_of(o, sketch, work, in, &out);
        const go_kernel *best = link.launch.body ? go_space_best(o->space, &link.launch) : NULL;
        if (!best || (sketch->decodes && is_general(best)))
            continue;
        GO_PUSH(o->fuser.arena, &o->offered, (offered){ link, sketch, best });
        sketch->best_ns = fmin(sketch->best_ns, best->price.cost_ns);
        tuned |= !is_general(best);
    }
    return tuned;
}

/* The anchor's operands vary one by one. The program's all take one order. */
static bool offer_sketch(offerer *o, go_id value, go_sketch *sketch)
{
    const go_work *work = work_of_sketch(o, sketch);
    const int n_anchor = sketch->n_anchor_loads;
    reading choices[GO_MAX_OPERANDS][MOST_READINGS], in[GO_MAX_OPERANDS];
    const int n_loads = sketch->n_loads;
    int n_choices[GO_MAX_OPERANDS], combinations = 1, n_orders = 1;
    for (int i = 0; i < n_loads; i++) {
        if (i >= n_anchor) {
            if (go_layout_of(&o->layouts, sketch->load[i].value)->n_orders > 1)
                n_orders = GO_N_ORDERS;
            continue;
        }
        n_choices[i] = anchor_readings(o, sketch->load[i], i >= sketch->anchor->n_in, choices[i]);
        if (combinations * n_choices[i] > MOST_COMBINATIONS)
            n_choices[i] = 1;
        combinations *= n_choices[i];
    }
    bool tuned = false;
    for (int combination = 0; combination < combinations * n_orders; combination++) {
        int digits = combination;
        bool readable = true;
        for (int i = 0; i < n_loads && readable; i++) {
            if (i < n_anchor) {
                in[i] = choices[i][digits % n_choices[i]];
                digits /= n_choices[i];
            } else {
                readable = read_in(o, sketch->load[i], digits, &in[i]);
            }
        }
        if (readable)
            tuned |= offer_stores(o, value, sketch, work, in);
    }
    return tuned;
}

/* Halving pays where a product has few rows, and so waits for its weights. A range may come to
 * that, and its plans share one form of them. Returns whether that form is the only one. */
static bool offer_halved(offerer *o, go_id value, const go_sketch *sketch)
{
    const go_node *anchor = sketch->anchor;
    if (!anchor || anchor->op != GO_OP_MATMUL)
        return false;
    const bool is_range = o->space->keeps_makings;
    if (!is_range &&
        go_type_count(&anchor->type) > FEW_ROWS * anchor->type.dim[anchor->type.rank - 1])
        return false;
    go_sketch *halved = go_sketch_halved(&o->fuser, sketch);
    return halved && offer_sketch(o, value, halved) && is_range;
}

/* Weights stay as small as the model has them, if there is a kernel for that. Only a convolution
 * with a window, which has fast algorithms, may also be worth widening them for; but bytes never
 * are on a target that stores values as the model has them. */
static bool offer_encodings(offerer *o, go_id value, go_sketch *sketch)
{
    bool tuned = false;
    for (go_left_operand left = 0; left < GO_N_LEFT_OPERANDS && !tuned; left++) {
        go_sketch *decoded = go_sketch_decoded(&o->fuser, sketch, left);
        tuned = decoded && offer_sketch(o, value, decoded);
    }
    if (tuned) {
        const go_node *anchor = sketch->anchor;
        const go_type *w = go_type_of(o->fuser.graph, anchor->in[1]);
        const bool has_window =
            anchor->op != GO_OP_MATMUL && go_type_count(w) > w->dim[0] * w->dim[1];
        const go_id weights = sketch->load[1].value;
        const bool stays = o->fuser.target->keeps_halves &&
                           go_dtype_is_byte(go_decoded_from(o->fuser.graph, weights));
        if (anchor->type.dtype != GO_F32 ||
            (go_node_of(o->fuser.graph, weights)->constant && (!has_window || stays)))
            return true;
    }
    return offer_halved(o, value, sketch) || offer_sketch(o, value, sketch) || tuned;
}

/* Fuses less and less, until the backend has a tuned kernel. */
static void offer_stages(offerer *o, go_id value)
{
    o->offered.count = 0;
    bool tuned = false;
    for (int effort = 0; effort < GO_N_EFFORTS && !tuned; effort++) {
        go_sketch *sketches[GO_MAX_SKETCHES];
        const int count = go_sketch_value(&o->fuser, value, effort, sketches);
        bool anchored = false;
        for (int i = 0; i < count; i++) {
            if (sketches[i]->reserve && anchored)
                continue;
            const bool is_tuned = offer_encodings(o, value, sketches[i]);
            anchored |= is_tuned && sketches[i]->anchor;
            tuned |= is_tuned;
        }
    }
    for (const offered *x = o->offered.at; x < o->offered.at + o->offered.count; x++) {
        const go_launch *launch = &x->link.launch;
        const double cost_ns = x->best->price.cost_ns;
        if (!is_general(x->best) || cost_ns <= general_margin * x->sketch->best_ns)
            add(o, go_made(launch->place[0]), launch, 1, NULL, 0);
        if (!is_general(x->best) && cost_ns <= chain_margin * x->sketch->best_ns &&
            !x->sketch->leaves_anchor &&
            strcmp(go_stage_kind(launch->body->stage[0]), "reorder") != 0)
            GO_PUSH(o->fuser.arena, &o->links, x->link);
    }
}

static go_load plain_load(const offerer *o, go_id value)
{
    const go_term *term = o->fuser.term;
    return (go_load){ go_term_node(term, value)->constant ? term->choice[value] : value };
}

/* A copy of `value`, from behind its views if it can be. */
static bool copy_value(const offerer *o, go_id value, go_order order, const go_work *work,
                       const reading *to, go_launch *launch)
{
    const go_load loads[] = { go_load_through_views(&o->fuser, plain_load(o, value)),
                              plain_load(o, value) };
    for (int i = 0; i < GO_COUNT(loads); i++) {
        const bool is_input = go_node_of(o->fuser.graph, loads[i].value)->op == GO_OP_INPUT;
        reading from;
        if (read_in(o, loads[i], is_input ? GO_ROW_MAJOR : order, &from) &&
            copy_launch(o, go_type_of(o->fuser.graph, value), work, &from, to, launch))
            return true;
    }
    return false;
}

static void offer_concat(offerer *o, go_id value, go_order order)
{
    const go_term *term = o->fuser.term;
    const go_node *concat = go_term_node(term, value);
    const go_work *work = work_of(o, &term->choice[value], 1, false);
    const int place = go_place_in(&o->layouts, value, order);
    go_launch *copies = GO_NEW(o->fuser.arena, go_launch, concat->n_in);
    int *parts = GO_NEW(o->fuser.arena, int, concat->n_in), n_copies = 0, n_parts = 0;
    int64_t start = 0;
    for (int i = 0; i < concat->n_in; i++) {
        const go_id part = term->in[value][i];
        const go_type *type = go_type_of(o->fuser.graph, part);
        if (o->layouts.of[part].home == value && o->layouts.of[part].part == i) {
            parts[n_parts++] = go_available(go_place_in(&o->layouts, part, order));
        } else if (go_type_count(type) > 0) {
            const reading to = { place,
                                 go_concat_slot(concat, place_at(o, place)->access, start, type) };
            if (!copy_value(o, part, order, work, &to, &copies[n_copies++]))
                return;
            go_making *making = copies[n_copies - 1].making;
            if (making) {
                making->value = part;
                making->slot = (go_slot){ term->choice[value], i };
            }
        }
        start += type->dim[concat->attrs.at[0]];
    }
    add(o, go_made(place), copies, n_copies, parts, n_parts);
}

/* It cannot run, so its stage has no operands; but the plan is drawn around it. */
static void offer_opaque(offerer *o, go_id value)
{
    const go_term *term = o->fuser.term;
    const go_node *node = go_term_node(term, value);
    const go_sketch sketch = { node, node->type, .n_instrs = 1,
                               .instr = &(go_instr){ GO_OP_ANCHOR, node->type.dtype } };
    int *needs = GO_NEW(o->fuser.arena, int, node->n_in);
    for (int i = 0; i < node->n_in; i++)
        needs[i] = go_available(
            go_place_in(&o->layouts, plain_load(o, term->in[value][i]).value, GO_ROW_MAJOR));
    reading out;
    read_in(o, (go_load){ value }, GO_ROW_MAJOR, &out);
    const go_link link = link_of(o, &sketch, work_of(o, &term->choice[value], 1, true), NULL, &out);
    add(o, go_made(out.place), &link.launch, 1, needs, node->n_in);
}

static void offer_reorders(offerer *o, go_id value, const go_work *no_work)
{
    const go_layout *layout = go_layout_of(&o->layouts, value);
    for (int order = 0; order < layout->n_orders; order++) {
        reading from, to;
        go_launch copy;
        read_in(o, (go_load){ value }, order, &to);
        add(o, go_available(to.place), NULL, 0, (int[]){ go_made(to.place) }, 1);
        if (layout->n_orders > 1 && read_in(o, (go_load){ value }, !order, &from) &&
            copy_launch(o, go_type_of(o->fuser.graph, value), no_work, &from, &to, &copy))
            add(o, go_available(to.place), &copy, 1, NULL, 0);
    }
}

/* A value that an output only views can lie in that output's buffer, and be read from there. */
static void offer_viewed(offerer *o, int index, go_id value, int output)
{
    const int place = go_place_behind(&o->layouts, value);
    if (place < 0 || (place_at(o, place)->output && place_at(o, place)->output != 1 + index))
        return;
    o->space->places.at[place].output = 1 + index;
    add(o, output, NULL, 0, (int[]){ go_available(place) }, 1);
}

/* An output is made in the caller's memory. It is copied there only if it is an input, a constant
 * or an earlier output. */
static void offer_outputs(offerer *o, const go_work *no_work)
{
    const go_graph *graph = o->fuser.graph;
    bool *taken = GO_NEW(o->fuser.arena, bool, o->space->egraph->nodes.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        const go_id value = go_egraph_find(o->space->egraph, graph->outputs.at[i]);
        const go_node *node = go_term_node(o->fuser.term, value);
        int root;
        if (!node->constant && node->op != GO_OP_INPUT && !taken[value]) {
            root = go_available(go_place_in(&o->layouts, value, GO_ROW_MAJOR));
            taken[value] = o->wanted[value] = true;
        } else {
            const go_place own = { value, -1 - i, GO_ROW_MAJOR,
                                   go_access_dense(&node->type, GO_ROW_MAJOR), node->type.dtype };
            const reading to = { go_space_place(o->space, &own), own.access };
            const bool is_empty = go_type_count(&node->type) == 0;
            go_launch copy;
            root = go_made(to.place);
            if (is_empty || copy_value(o, value, GO_ROW_MAJOR, no_work, &to, &copy))
                add(o, root, &copy, !is_empty, NULL, 0);
        }
        /* Terms may disagree on whether an output is a constant, so each has a class of its own. */
        const int output = go_made(go_space_place(o->space, &(go_place){ GO_NONE, -1 - i }));
        go_space_add(o->space, output, NULL, 0, &root, 1);
        offer_viewed(o, i, value, output);
        if (o->space->problem.roots.count == i)
            GO_PUSH(o->space->arena, &o->space->problem.roots, output);
    }
}

static void offer_value(offerer *o, go_id value)
{
    const go_node *node = go_term_node(o->fuser.term, value);
    if (node->op == GO_OP_INPUT)
        add(o, go_made(go_place_in(&o->layouts, value, GO_ROW_MAJOR)), NULL, 0, NULL, 0);
    else if (node->op == GO_OP_OPAQUE)
        offer_opaque(o, value);
    else if (node->op != GO_OP_CONCAT)
        offer_stages(o, value);
    else
        for (int order = 0; order < go_layout_of(&o->layouts, value)->n_orders; order++)
            offer_concat(o, value, order);
}

void go_space_offer(go_space *space, const go_target *target, const go_term *term, bool in_place)
{
    go_arena *arena = go_arena_new();
    const int n = space->egraph->nodes.count;
    offerer o = { { arena, space->egraph->graph, term, target, space->options },
                  space,
                  go_layouts_find(arena, space, term, in_place),
                  GO_NEW(arena, bool, n) };
    if (!space->options->plain)
        o.fuser.repeated = go_repeats_find(&o.fuser);
    const go_work *no_work = work_of(&o, NULL, 0, false);
    offer_outputs(&o, no_work);
    for (int r = term->order.count - 1; r >= 0; r--) {
        const go_id value = term->order.at[r];
        if (!o.wanted[value] || go_term_node(term, value)->constant)
            continue;
        offer_value(&o, value);
        offer_reorders(&o, value, no_work);
    }
    for (go_id id = 0; id < n; id++)
        if (o.wanted[id] && go_node_of(o.fuser.graph, id)->constant)
            add(&o, go_available(go_place_in(&o.layouts, id, GO_ROW_MAJOR)), NULL, 0, NULL, 0);
    if (!space->options->plain) {
        go_offer_chains(space, o.links.at, o.links.count);
        go_offer_joints(space, term, o.links.at, o.links.count);
    }
    go_arena_free(arena);
}
