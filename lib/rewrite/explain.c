#include "rewrite/explain.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rewrite/egraph/saturate.h"
#include "rewrite/state.h"

enum { MOST_ALTERNATIVES = 48 }; /* Each takes an extraction. */

static int compare_plans(const void *a, const void *b)
{
    const go_alternative *x = a, *y = b;
    if (x->chosen != y->chosen && x->plan_ns == y->plan_ns)
        return y->chosen - x->chosen;
    return x->plan_ns != y->plan_ns ? (x->plan_ns > y->plan_ns) - (x->plan_ns < y->plan_ns)
                                    : strcmp(x->name, y->name);
}

/* A tie, added up in another order, is still a tie. */
static double snapped(const go_search *search, double plan_ns)
{
    const double chosen_ns = search->selection.solution.cost;
    return fabs(plan_ns - chosen_ns) <= 1e-12 * chosen_ns ? chosen_ns : plan_ns;
}

static go_alternative describe(go_arena *arena, const go_selection *selection,
                               const go_launch *launch)
{
    go_alternative alternative = { .sources = launch->work->sources,
                                   .plan_ns = selection->solution.cost };
    const go_kernel *kernel =
        go_select_kernel(selection->space, &selection->conditions, launch, &alternative.kernel_ns);
    alternative.name = go_strdup(arena, go_alternative_name(selection->space, launch, kernel).str);
    return alternative;
}

/* Forces the node as well as whatever was forced elsewhere. Returns false if no plan has it. */
static bool try_alternative(go_arena *arena, const go_search *search, go_named_at forced,
                            go_alternative *result)
{
    go_arena *scratch = go_arena_new();
    go_conditions conditions = search->selection.conditions;
    go_named_at *all = GO_NEW(scratch, go_named_at, conditions.n_forced + 1);
    int count = 0;
    for (int i = 0; i < conditions.n_forced; i++)
        if (conditions.forced[i].source != forced.source)
            all[count++] = conditions.forced[i];
    all[count++] = forced;
    conditions.forced = all;
    conditions.n_forced = count;
    const go_selection selection = go_select(scratch, search->space, &conditions);
    const go_launch *launch = go_selection_launch_for(&selection, forced.source);
    if (launch) {
        *result = describe(arena, &selection, launch);
        result->plan_ns = snapped(search, result->plan_ns);
    }
    go_arena_free(scratch);
    return launch != NULL;
}

typedef struct named_cost {
    const char *name;
    double cost_ns; /* For each source node that the kernel covers. */
} named_cost;

typedef GO_VEC(named_cost) named_costs;

static int compare_costs(const void *a, const void *b)
{
    const named_cost *x = a, *y = b;
    return x->cost_ns != y->cost_ns ? (x->cost_ns > y->cost_ns) - (x->cost_ns < y->cost_ns)
                                    : strcmp(x->name, y->name);
}

/* Each name once, with the likeliest to make a cheap plan first. */
static named_costs names_on_offer(go_arena *arena, const go_search *search, int source)
{
    const go_space *space = search->space;
    named_costs names = { 0 };
    go_table places = { 0 };
    for (int c = 0; c < space->candidates.count; c++) {
        const go_launch *launch = space->candidates.at[c].launch;
        if (space->candidates.at[c].n_launches == 0 ||
            !go_launch_is_for(space, &search->selection.conditions, launch, source))
            continue;
        for (int i = 0; i < launch->body->offers.count; i++) {
            const go_kernel *kernel = &launch->body->offers.at[i];
            if (!go_space_allows(space, kernel, launch->work))
                continue;
            const go_short_text name = go_alternative_name(space, launch, kernel);
            int *place = go_table_at(arena, &places, name.str, strlen(name.str));
            if (*place < 0) {
                *place = names.count;
                GO_PUSH(arena, &names, (named_cost){ go_strdup(arena, name.str), INFINITY });
            }
            names.at[*place].cost_ns =
                fmin(names.at[*place].cost_ns, kernel->price.cost_ns / launch->work->sources.count);
        }
    }
    if (names.count)
        qsort(names.at, (size_t)names.count, sizeof *names.at, compare_costs);
    return names;
}

/* Even the chosen one is priced by forcing it, so that --force gives every cost that is stated. */
int go_search_alternatives(go_arena *arena, const go_search *search, int source,
                           go_alternative **alternatives)
{
    const named_costs names = names_on_offer(arena, search, source);
    const go_launch *launch = go_selection_launch_for(&search->selection, source);
    const go_alternative chosen =
        launch ? describe(arena, &search->selection, launch) : (go_alternative){ "" };
    go_alternative *found = *alternatives = GO_NEW(arena, go_alternative, names.count);
    int count = 0;
    for (int i = 0; i < names.count; i++) {
        const bool is_chosen = !strcmp(names.at[i].name, chosen.name);
        if ((i >= MOST_ALTERNATIVES && !is_chosen) ||
            !try_alternative(arena, search, (go_named_at){ names.at[i].name, source },
                             &found[count]))
            continue;
        found[count].chosen = is_chosen && found[count].plan_ns == chosen.plan_ns;
        count++;
    }
    qsort(found, (size_t)count, sizeof *found, compare_plans);
    return count;
}

typedef struct question {
    const go_search *search;
    int maker, reader;
    go_id value;
} question;

static bool joins(const question *q, const go_launch *launch)
{
    return go_launch_is_for(q->search->space, &q->search->selection.conditions, launch,
                            q->reader) &&
           go_set_has(launch->work->sources, q->maker);
}

static bool joins_or_ignores(void *user, const go_launch *launch)
{
    const question *q = user;
    return joins(q, launch) ||
           !go_launch_is_for(q->search->space, &q->search->selection.conditions, launch, q->reader);
}

static double cost_if(const question *q, bool (*admits)(void *user, const go_launch *launch))
{
    go_arena *scratch = go_arena_new();
    go_conditions conditions = q->search->selection.conditions;
    conditions.admits = admits;
    conditions.user = (void *)q;
    const double cost_ns = go_select(scratch, q->search->space, &conditions).solution.cost;
    go_arena_free(scratch);
    return snapped(q->search, cost_ns);
}

static bool is_disabled(const go_search *search, go_set sources)
{
    bool disabled = search->options.plain;
    for (int step = 0; step < GO_STEP_IN_PLACE; step++)
        disabled |= go_options_disable(&search->options, go_fusion_step_names[step], sources);
    return disabled;
}

/* Looks, in the graph as written, at the maker's values and the views of them. */
static go_apart find_obstacle(go_arena *arena, const go_search *search, int maker, int reader)
{
    const go_term *term = search->written;
    const go_fuser fuser = { arena, search->egraph->graph, term, &search->target,
                             &search->options };
    bool *carries = GO_NEW(arena, bool, search->egraph->nodes.count);
    go_apart apart = { GO_APART_NO_KERNEL, GO_NONE, INFINITY };
    for (int r = 0; r < term->order.count; r++) {
        const go_id value = term->order.at[r];
        const go_node *node = go_term_node(term, value);
        const bool is_maker = go_set_has(node->sources, maker),
                   is_reader = go_set_has(node->sources, reader);
        bool reads = false;
        for (int i = 0; i < go_term_arity(term, value); i++)
            reads |= carries[term->in[value][i]];
        carries[value] =
            !node->constant && (is_maker || (reads && go_ops[node->op].kind == GO_VIEW));
        if (carries[value] && term->is_output[value])
            return (go_apart){ GO_APART_OUTPUT, GO_NONE, INFINITY };
        if (reads && !carries[value] && !is_reader && node->sources.count > 0)
            return (go_apart){ GO_APART_SECOND_READER, node->sources.at[0], INFINITY };
        if (node->constant || !(is_maker || is_reader))
            continue;
        if (is_disabled(search, node->sources))
            apart.reason = GO_APART_OPTION;
        else if (!go_is_sociable(&fuser, node))
            apart.reason = GO_APART_GUARD;
        else if (is_reader && reads && go_ops[node->op].kind == GO_MAP &&
                 go_region_grow(&fuser, value, GO_MAX_REGION).count == GO_MAX_REGION)
            apart.reason = GO_APART_BUDGET;
    }
    return apart;
}

go_apart go_search_why_apart(const go_search *search, int maker, int reader)
{
    const question q = { search, maker, reader };
    const go_launch *chosen = go_selection_launch_for(&search->selection, reader);
    if (chosen && joins(&q, chosen))
        return (go_apart){ GO_APART_NOT, GO_NONE, search->selection.solution.cost };
    const double cost_ns = chosen ? cost_if(&q, joins_or_ignores) : INFINITY;
    if (isfinite(cost_ns))
        return (go_apart){ GO_APART_DEARER, GO_NONE, cost_ns };
    go_arena *scratch = go_arena_new();
    const go_apart apart = find_obstacle(scratch, search, maker, reader);
    go_arena_free(scratch);
    return apart;
}

static bool is_no_reorder(void *user, const go_launch *launch)
{
    const question *q = user;
    return q->search->space->places.at[launch->place[0]].value != q->value ||
           strcmp(go_stage_kind(launch->body->stage[0]), "reorder") != 0;
}

double go_search_cost_without_reorder(const go_search *search, go_id value)
{
    const question q = { search, .value = go_egraph_find(search->egraph, value) };
    return cost_if(&q, is_no_reorder);
}

go_search_facts go_search_facts_of(const go_search *search)
{
    go_search_facts facts = { .width = search->selection.solution.width,
                              .saturated = search->saturated };
    for (go_id id = 0; id < search->egraph->nodes.count; id++) {
        facts.n_classes += go_egraph_find(search->egraph, id) == id;
        facts.n_enodes += !search->egraph->nodes.at[id].duplicate;
    }
    for (int i = 0; i < search->space->candidates.count; i++)
        facts.n_kernels += search->space->candidates.at[i].n_launches > 0;
    return facts;
}
