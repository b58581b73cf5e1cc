#include "rewrite/egraph/trial.h"

#include <math.h>

#include "base/number.h"
#include "graph/evaluate.h"
#include "rewrite/egraph/match.h"

enum { TRIALS = 400, MOST_ELEMENTS = 1 << 20 };
static const double tolerance = 1e-4;

typedef struct drawer {
    go_match *match;
    go_dtype dtype;
    uint64_t seed;
    int rank;       /* Most open shapes of one trial have this rank... */
    int64_t common; /* ...and this size, or little would fit. */
    bool uniform;
} drawer;

static int64_t draw(drawer *d, int64_t below)
{
    return (int64_t)(go_random(&d->seed) % (uint64_t)below);
}

static int64_t draw_size(drawer *d)
{
    return d->uniform || draw(d, 3) ? d->common : 1 + draw(d, 4);
}

static go_type draw_type(drawer *d, const go_type *wanted)
{
    go_match *match = d->match;
    go_type type = { wanted->dtype ? wanted->dtype : d->dtype, wanted->rank };
    if (wanted->rank < 0)
        type.rank = d->uniform || draw(d, 3) ? d->rank : (int)draw(d, d->rank + 1);
    for (int i = 0; i < type.rank; i++) {
        const int name = wanted->rank < 0 ? -1 : (int)(-1 - wanted->dim[i]);
        type.dim[i] = wanted->rank < 0 ? draw_size(d) : wanted->dim[i];
        if (name >= 0 && !(match->is_bound >> name & 1)) {
            match->is_bound |= 1U << name;
            match->bound[name] = 2 + draw(d, 6);
        }
        if (name >= 0)
            type.dim[i] = match->bound[name];
    }
    GO_REQUIRE(go_type_count(&type) <= MOST_ELEMENTS, "%s is too large to try",
               go_type_text(NULL, &type).str);
    return type;
}

/* Binds every variable, and every label once its operands are bound. */
static void draw_names(drawer *d, const go_pattern *pattern)
{
    go_match *match = d->match;
    for (int i = 0; i < pattern->n_in; i++)
        draw_names(d, pattern->in[i]);
    if (pattern->name < 0 || (match->is_bound >> pattern->name & 1))
        return;
    if (pattern->kind == GO_PATTERN_OP) {
        match->bound[pattern->name] = go_match_emit(match, pattern);
    } else {
        const go_type type = draw_type(d, &pattern->type);
        go_tensor data = go_tensor_new(match->graph->arena, &type);
        go_tensor_randomise(&data, go_random(&d->seed));
        match->bound[pattern->name] = pattern->constant ? go_const(match->graph, &type, data.data)
                                                        : go_input(match->graph, &type);
    }
    match->is_bound |= 1U << pattern->name;
}

/* Whether `work` ran without finding its input invalid. */
static bool succeeds(void (*work)(void *), void *argument)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        work(argument);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK && status != GRAPHOPT_ERR_INVALID)
        go_fail(status, "%s", go_last_error());
    return status == GRAPHOPT_OK;
}

typedef struct instance {
    drawer drawer;
    const go_pattern *pattern;
} instance;

static void emit_instance(void *argument)
{
    instance *in = argument;
    go_match *match = in->drawer.match;
    draw_names(&in->drawer, in->pattern);
    match->root = go_match_emit(match, in->pattern);
    go_output(match->graph, match->root);
}

const go_match *go_trial_instance(go_graph *graph, const char *pattern, go_dtype dtype,
                                  uint64_t seed)
{
    go_names *names = GO_NEW(graph->arena, go_names, 1);
    go_match *match = GO_NEW(graph->arena, go_match, 1);
    *match = (go_match){ .graph = graph, .root = GO_NONE, .names = names };
    instance in = { { match, dtype, seed }, go_pattern_parse(graph->arena, &pattern, names) };
    in.drawer.rank = 1 + (int)draw(&in.drawer, 4);
    in.drawer.common = 2 + draw(&in.drawer, 3);
    in.drawer.uniform = draw(&in.drawer, 2);
    return succeeds(emit_instance, &in) ? match : NULL;
}

go_tensor *go_trial_inputs(go_arena *arena, const go_graph *graph, uint64_t seed, bool extreme)
{
    static const double extremes[] = { 0, -0.0, INFINITY, -INFINITY, NAN, 1e30, -1e30, 1e-30 };
    go_tensor *inputs = GO_NEW(arena, go_tensor, graph->inputs.count);
    for (go_tensor *t = inputs; t < inputs + graph->inputs.count; t++) {
        *t = go_tensor_new(arena, go_type_of(graph, graph->inputs.at[t - inputs]));
        go_tensor_randomise(t, go_random(&seed));
        const bool is_float = go_dtype_is_float(t->type.dtype);
        const double scale = ldexp(1, (int)(go_random(&seed) % 4) * 2 - 2);
        for (int64_t i = 0; i < go_type_count(&t->type); i++) {
            const uint64_t bits = go_random(&seed);
            if (!is_float)
                go_tensor_set_int(t, i,
                                  t->type.dtype == GO_BOOL ? (int64_t)(bits % 2)
                                                           : (int64_t)(bits % 19) - 9);
            else if (extreme && bits % 4 == 0)
                go_tensor_set_real(t, i, extremes[bits / 4 % GO_COUNT(extremes)]);
            else
                go_tensor_set_real(t, i, scale * go_tensor_real(t, i));
        }
    }
    return inputs;
}

typedef struct trial {
    go_arena *arena;
    const go_match *match;
    const char *to;
    const go_tensor *inputs;
    go_tensor result[2];
} trial;

static void run_both_sides(void *argument)
{
    trial *t = argument;
    go_names names = *t->match->names;
    const char *to = t->to;
    const go_id sides[] = { t->match->root,
                            go_match_emit(t->match, go_pattern_parse(t->arena, &to, &names)) };
    for (int i = 0; i < 2; i++)
        GO_REQUIRE(go_type_count(go_type_of(t->match->graph, sides[i])) <= MOST_ELEMENTS,
                   "its result is too large to try");
    go_evaluate(t->arena, t->match->graph, t->inputs, sides, 2, t->result);
    GO_REQUIRE(go_same_type(&t->result[0].type, &t->result[1].type),
               "the left side is %s and the right side is %s",
               go_type_text(NULL, &t->result[0].type).str,
               go_type_text(NULL, &t->result[1].type).str);
}

static _Noreturn void refute(const trial *t)
{
    const go_match *match = t->match;
    go_text text = { .arena = t->arena };
    for (int i = 0; i < match->names->count; i++) {
        const char *name = match->names->at[i];
        if (*name != '?' && *name != '!')
            continue;
        const go_node *node = go_match_node(match, name);
        const go_tensor *value = node->constant
                                     ? go_graph_value(match->graph, go_match_id(match, name))
                                     : &t->inputs[node->attrs.at[0]];
        go_text_add(&text, "%s%s = %s {", text.length ? ", " : "", name,
                    go_type_text(NULL, &value->type).str);
        const int64_t count = go_type_count(&value->type);
        for (int64_t k = 0; k < go_min(count, 4); k++)
            go_text_add(&text, "%s%g", k ? ", " : "", go_tensor_real(value, k));
        go_text_add(&text, count > 4 ? ", ...}" : "}");
    }
    int64_t worst = 0;
    double most = -1;
    for (int64_t k = 0; k < go_type_count(&t->result[0].type); k++) {
        const double a = go_tensor_real(&t->result[0], k), b = go_tensor_real(&t->result[1], k);
        const double error = isnan(a) != isnan(b) ? INFINITY : fabs(a - b);
        if (error > most) {
            most = error;
            worst = k;
        }
    }
    go_fail(GRAPHOPT_ERR_INVALID,
            "it is false: with %s, element %lld is %g on the left and %g on the right",
            go_text_string(&text), (long long)worst, go_tensor_real(&t->result[0], worst),
            go_tensor_real(&t->result[1], worst));
}

/* Ordinary floats decide whether a rule is true. Integers and extremes only decide if it is exact.
 */
bool go_trial_rule(const go_rule *rule)
{
    int fitted = 0;
    bool exact = true;
    go_short_text misfit = { "" };
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        const bool integers = seed % 4 == 3, extreme = seed % 4 == 2;
        trial t = { go_arena_new(), .to = rule->to };
        t.match =
            go_trial_instance(go_graph_new(t.arena), rule->from, integers ? GO_I32 : GO_F32, seed);
        if (t.match)
            t.inputs = go_trial_inputs(t.arena, t.match->graph, seed, extreme);
        if (t.match && succeeds(run_both_sides, &t)) {
            const double error = go_tensor_error(&t.result[1], &t.result[0]);
            const bool decides = !extreme && (!integers || fitted == 0);
            if (decides && error > tolerance)
                refute(&t);
            exact &= error == 0;
            fitted += decides;
        } else if (!integers) {
            misfit = go_name_text(go_last_error());
        }
        go_arena_free(t.arena);
    }
    GO_REQUIRE(fitted > 0,
               "no shapes were found to try it on (%s); give shapes, as in ?x:[m,k], and "
               "attributes, as in transpose[1,0]",
               misfit.str);
    return exact;
}
