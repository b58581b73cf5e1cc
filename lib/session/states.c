#include "session/states.h"

#include <string.h>

/* One state while it is being worked out, with the model's own axes and numbers of feeds. */
typedef struct draft {
    const go_onnx_value *in, *out;
    int length; /* The axis, or GO_NONE. */
    go_state_start start;
} draft;

typedef struct finder {
    go_arena *scratch;
    const go_onnx_model *model;
    const go_state_pair *pairs;
    int count;
    draft *drafts;
    int *state_of; /* For each feed; GO_NONE for one that is not state. */
    /* The latest lowering, with symbols for all that is not settled. */
    go_graph *graph;
    go_type *types;
} finder;

static bool is_unsettled(const draft *d, int axis)
{
    return d->start.type.dim[axis] < 0 && d->start.like[axis].feed == GO_NONE;
}

static bool any_open(const finder *f, bool unsettled)
{
    for (const draft *d = f->drafts; d < f->drafts + f->count; d++)
        for (int axis = 0; axis < d->in->rank; axis++)
            if (unsettled ? is_unsettled(d, axis) : d->in->dim[axis].size < 0)
                return true;
    return false;
}

static draft draft_of(const go_onnx_value *in, const go_onnx_value *out)
{
    const go_short_text name = go_name_text(in->name);
    if (!go_dtype_bytes(in->dtype) || in->rank < 0)
        go_fail(GRAPHOPT_ERR_USAGE, "state '%s' must be declared as a tensor, with its rank",
                name.str);
    bool fits =
        (!out->dtype || out->dtype == in->dtype) && (out->rank < 0 || out->rank == in->rank);
    draft d = { in, out, GO_NONE, { { in->dtype, in->rank } } };
    for (int axis = 0; axis < in->rank; axis++) {
        const int64_t size = d.start.type.dim[axis] = in->dim[axis].size;
        d.start.like[axis].feed = GO_NONE;
        if (fits && out->rank >= 0 && size >= 0 && out->dim[axis].size >= 0)
            fits = size == out->dim[axis].size;
    }
    if (!fits)
        go_fail(GRAPHOPT_ERR_USAGE, "output '%s' cannot be fed to '%s', which has another type",
                go_name_text(out->name).str, name.str);
    return d;
}

static void lower(finder *f)
{
    const go_onnx_graph *source = &f->model->graph;
    f->graph = go_graph_new(f->scratch);
    f->types = GO_NEW(f->scratch, go_type, go_feed_count(source));
    for (int i = 0; i < source->inputs.count; i++)
        if (f->state_of[i] == GO_NONE && go_feed(source, i)->rank >= 0)
            f->types[i] = go_declared_type(f->graph->dims, go_feed(source, i));
    for (int i = 0; i < f->count; i++) {
        const draft *d = &f->drafts[i];
        go_type *type = &f->types[f->pairs[i].feed];
        *type = d->start.type;
        for (int axis = 0; axis < type->rank; axis++) {
            const go_feed_axis like = d->start.like[axis];
            if (type->dim[axis] < 0)
                type->dim[axis] = like.feed == GO_NONE ? go_dim_unknown(f->graph->dims)
                                                       : f->types[like.feed].dim[like.axis];
        }
    }
    go_lower(f->graph, f->model, f->types, go_feed_count(source));
}

/* NULL if the lowering could not tell. */
static const go_type *result_of(const finder *f, int state)
{
    const go_node *node = go_node_of(f->graph, f->graph->outputs.at[f->pairs[state].output]);
    return node->op == GO_OP_OPAQUE || node->type.rank != f->drafts[state].in->rank ? NULL
                                                                                    : &node->type;
}

/* Looks for an input that has this size: by its name, or by what the model makes of it. */
static void follow_feed(const finder *f, int state, int axis)
{
    go_dims *dims = f->graph->dims;
    draft *d = &f->drafts[state];
    const go_type *result = result_of(f, state);
    const go_dim own = f->types[f->pairs[state].feed].dim[axis];
    for (int feed = 0; feed < f->model->graph.inputs.count; feed++) {
        const go_onnx_value *other = go_feed(&f->model->graph, feed);
        for (int k = 0; k < other->rank && f->state_of[feed] == GO_NONE; k++) {
            const go_dim size = f->types[feed].dim[k];
            const char *name = other->dim[k].name;
            if (other->dim[k].size >= 0 || !is_unsettled(d, axis))
                continue;
            if ((*name && !strcmp(name, d->in->dim[axis].name)) || go_dim_equal(dims, own, size) ||
                (result &&
                 (go_dim_equal(dims, result->dim[axis], size) ||
                  go_dim_equal(dims, result->dim[axis], go_dim_broadcast(dims, own, size)))))
                d->start.like[axis] = (go_feed_axis){ feed, k };
        }
    }
}

/* How much an axis looks like a length; 0 if it cannot be one. */
static int length_score(const finder *f, int state, int axis)
{
    enum { NO, OPEN, UNNAMED, RENAMED, GROWS };
    go_dims *dims = f->graph->dims;
    const draft *d = &f->drafts[state];
    const go_type *result = result_of(f, state);
    const go_dim own = f->types[f->pairs[state].feed].dim[axis];
    if (d->in->dim[axis].size >= 0 ||
        (result && (go_dim_known(result->dim[axis]) || go_dim_equal(dims, result->dim[axis], own))))
        return NO;
    if (result && go_dim_nonnegative(dims, go_dim_sub(dims, result->dim[axis], own)))
        return GROWS;
    const char *name = d->in->dim[axis].name,
               *next = d->out->rank < 0 ? "" : d->out->dim[axis].name;
    if (!is_unsettled(d, axis))
        return NO;
    if (!*name || !*next)
        return axis ? UNNAMED : OPEN; /* The first is most often the batch. */
    if (strcmp(name, next) != 0)
        return RENAMED;
    return axis < d->in->rank - 1 ? OPEN : NO; /* The last is most often a width. */
}

static void find_length(const finder *f, int state)
{
    draft *d = &f->drafts[state];
    int best = 0, n_best = 0;
    for (int axis = 0; axis < d->in->rank; axis++) {
        follow_feed(f, state, axis);
        const int score = length_score(f, state, axis);
        if (score > best) {
            best = score;
            n_best = 0;
            d->length = axis;
        }
        n_best += score == best;
    }
    if (best && n_best > 1)
        go_fail(GRAPHOPT_ERR_USAGE,
                "state '%s' has %d open axes that may be its length; fix the others in the model",
                go_name_text(d->in->name).str, n_best);
    if (best) {
        d->start.type.dim[d->length] = 0;
        d->start.like[d->length].feed = GO_NONE;
    }
}

/* What is still open takes the size that a first run gives it. */
static void find_sizes(const finder *f, int state)
{
    draft *d = &f->drafts[state];
    const go_type *result = result_of(f, state);
    for (int axis = 0; axis < d->in->rank; axis++) {
        if (is_unsettled(d, axis) && result && go_dim_known(result->dim[axis]))
            d->start.type.dim[axis] = result->dim[axis];
        follow_feed(f, state, axis);
        if (is_unsettled(d, axis))
            go_fail(GRAPHOPT_ERR_USAGE,
                    "nothing tells the size of axis %d of state '%s'; fix it in the model, or give "
                    "it the name of an input's axis",
                    axis, go_name_text(d->in->name).str);
    }
}

static void move_first(void *items, int axis, size_t item_bytes)
{
    char item[sizeof(go_onnx_dim)];
    memcpy(item, (char *)items + (size_t)axis * item_bytes, item_bytes);
    memmove((char *)items + item_bytes, items, (size_t)axis * item_bytes);
    memcpy(items, item, item_bytes);
}

static go_onnx_value as_stored(const go_onnx_value *declared, int axis)
{
    go_onnx_value stored = *declared;
    move_first(stored.dim, axis, sizeof *stored.dim);
    return stored;
}

/* State goes among the defaults, since those are the last feeds. */
static go_states *arrange(go_arena *arena, const finder *f)
{
    const go_onnx_graph *source = &f->model->graph;
    go_onnx_model *model = GO_COPY(arena, f->model, 1);
    go_onnx_graph *graph = &model->graph;
    graph->inputs = graph->defaults = graph->outputs = (go_onnx_values){ 0 };
    int *renumbered = GO_NEW(f->scratch, int, go_feed_count(source));
    for (int i = 0; i < go_feed_count(source); i++) {
        go_onnx_values *list = i < source->inputs.count ? &graph->inputs : &graph->defaults;
        renumbered[i] = go_feed_count(graph);
        if (f->state_of[i] == GO_NONE)
            GO_PUSH(arena, list, *go_feed(source, i));
    }
    bool *kept = GO_NEW(f->scratch, bool, source->outputs.count);
    for (int i = 0; i < f->count; i++)
        kept[f->pairs[i].output] = true;
    for (int i = 0; i < source->outputs.count; i++)
        if (!kept[i])
            GO_PUSH(arena, &graph->outputs, source->outputs.at[i]);

    go_states *states = GO_NEW(arena, go_states, 1);
    *states = (go_states){ model, f->count, false, GO_NEW(arena, int, f->count),
                           GO_NEW(arena, go_state_start, f->count) };
    for (int i = 0; i < f->count; i++) {
        const draft *d = &f->drafts[i];
        const int first = states->first_axes[i] = d->length == GO_NONE ? 0 : d->length;
        go_state_start *start = &states->starts[i];
        *start = d->start;
        start->grows = d->length != GO_NONE;
        states->grows |= start->grows;
        move_first(start->type.dim, first, sizeof *start->type.dim);
        move_first(start->like, first, sizeof *start->like);
        for (int axis = 0; axis < start->type.rank; axis++)
            if (start->like[axis].feed != GO_NONE)
                start->like[axis].feed = renumbered[start->like[axis].feed];
        GO_PUSH(arena, &graph->defaults, as_stored(d->in, first));
        GO_PUSH(arena, &graph->outputs, as_stored(d->out, first));
    }
    return states;
}

const go_states *go_states_of(go_arena *arena, const go_onnx_model *model,
                              const go_state_pair *pairs, int count)
{
    const go_onnx_graph *source = &model->graph;
    go_arena *scratch = go_arena_new();
    finder f = { scratch,
                 model,
                 pairs,
                 count,
                 GO_NEW(scratch, draft, count),
                 GO_NEW(scratch, int, go_feed_count(source)) };
    for (int i = 0; i < go_feed_count(source); i++)
        f.state_of[i] = GO_NONE;
    for (int i = 0; i < count; i++) {
        const go_onnx_value *in = go_feed(source, pairs[i].feed);
        if (f.state_of[pairs[i].feed] != GO_NONE)
            go_fail(GRAPHOPT_ERR_USAGE, "state '%s' is given twice", go_name_text(in->name).str);
        f.state_of[pairs[i].feed] = i;
        f.drafts[i] = draft_of(in, &source->outputs.at[pairs[i].output]);
    }
    if (any_open(&f, false)) {
        lower(&f);
        for (int i = 0; i < count; i++)
            find_length(&f, i);
    }
    if (any_open(&f, true)) {
        lower(&f);
        for (int i = 0; i < count; i++)
            find_sizes(&f, i);
    }
    const go_states *states = arrange(arena, &f);
    go_arena_free(scratch);
    return states;
}
