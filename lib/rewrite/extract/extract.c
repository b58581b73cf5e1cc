/* Each class gets one bit, "computed", and one table: nothing if the bit is clear, and otherwise
 * the cost of its cheapest option whose needs are all set. The sum of the tables is minimised. */
#include "rewrite/extract/extract.h"

#include <math.h>
#include <stdlib.h>

#include "base/table.h"
#include "rewrite/extract/acyclic.h"
#include "rewrite/extract/eliminate.h"

enum { DEFAULT_WIDTH = 20, MAX_NEEDS = 4, MAX_SCOPE = 8, MOST_DETOUR = 7 };

/* An option, without the needs that are sure to be met. The rest are ranks, in rising order. */
typedef struct row {
    double cost;
    int *needs;
    int n_needs;
} row;

typedef struct class_state {
    int rank;      /* Its place in the order, and its variable. */
    bool free;     /* It costs nothing, needs and all. */
    bool required; /* Every choice computes it. */
    bool reached;
    int votes;
    int asked; /* The option, from 1, that `detour` is about. */
    double detour;
} class_state;

typedef struct extractor {
    go_arena *arena;
    const go_problem *problem;
    go_acyclic dag;
    class_state *state;
    int n_vars;
    GO_VEC(go_bit_table) tables;
    go_table conjunctions;
} extractor;

static const go_option *option_of(const extractor *x, int owner, int i)
{
    return &x->problem->options.at[x->dag.options[owner].at[i]];
}

static void find_free(extractor *x, int owner)
{
    for (int i = 0; i < x->dag.options[owner].count && !x->state[owner].free; i++) {
        const go_option *option = option_of(x, owner, i);
        bool is_free = option->cost == 0;
        for (int k = 0; k < option->n_needs && is_free; k++)
            is_free = x->state[option->needs[k]].free;
        x->state[owner].free = is_free;
    }
}

/* What `owner` costs at most, once the needs of option `asked` - 1 are met. It looks no further
 * back than `depth` classes, nor past rank `floor`. */
static double detour(const extractor *x, int owner, int asked, int floor, int depth)
{
    class_state *state = &x->state[owner];
    if (state->free || state->asked == asked)
        return state->free ? 0 : state->detour;
    double least = INFINITY;
    for (int i = 0; depth > 0 && state->rank > floor && i < x->dag.options[owner].count; i++) {
        const go_option *option = option_of(x, owner, i);
        double cost = option->cost;
        for (int k = 0; k < option->n_needs && cost < least; k++)
            cost += detour(x, option->needs[k], asked, floor, depth - 1);
        least = cost < least ? cost : least;
    }
    state->asked = asked;
    return state->detour = least;
}

/* An option goes if there is a cheaper way from its own needs: a chain that loses to its parts. */
static void drop_detoured(extractor *x, int owner)
{
    go_ints *options = &x->dag.options[owner];
    int kept = 0;
    for (int i = 0; i < options->count; i++) {
        const go_option *option = option_of(x, owner, i);
        int floor = x->state[owner].rank;
        for (int k = 0; k < option->n_needs; k++) {
            class_state *need = &x->state[option->needs[k]];
            floor = need->free || need->rank > floor ? floor : need->rank;
            need->asked = options->at[i] + 1;
            need->detour = 0;
        }
        if (detour(x, owner, options->at[i] + 1, floor, MOST_DETOUR) >= option->cost)
            options->at[kept++] = options->at[i];
    }
    options->count = kept;
}

/* What all the options of a required class need is required too. */
static void spread_required(extractor *x, int owner)
{
    const int count = x->dag.options[owner].count;
    const go_option *first = option_of(x, owner, 0);
    for (int k = 0; k < first->n_needs; k++)
        x->state[first->needs[k]].votes = 0;
    for (int i = 0; i < count; i++) {
        const go_option *option = option_of(x, owner, i);
        for (int k = 0; k < option->n_needs; k++)
            x->state[option->needs[k]].votes += x->state[option->needs[k]].votes == i;
    }
    for (int k = 0; k < first->n_needs; k++)
        x->state[first->needs[k]].required |= x->state[first->needs[k]].votes == count;
}

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static row row_of(const extractor *x, const go_option *option)
{
    int *needs = GO_NEW(x->arena, int, option->n_needs), count = 0, distinct = 0;
    for (int k = 0; k < option->n_needs; k++) {
        const class_state *need = &x->state[option->needs[k]];
        if (!need->free && !need->required)
            needs[count++] = need->rank;
    }
    qsort(needs, (size_t)count, sizeof *needs, compare_ints);
    for (int k = 0; k < count; k++)
        if (k == 0 || needs[k] != needs[k - 1])
            needs[distinct++] = needs[k];
    return (row){ option->cost, needs, distinct };
}

static bool dominates(const row *a, const row *b)
{
    int met = 0;
    for (int k = 0; k < b->n_needs && met < a->n_needs; k++)
        met += b->needs[k] == a->needs[met];
    return a->cost <= b->cost && met == a->n_needs;
}

/* Adds `new` to `count` rows, of which none dominates another. Returns the new count. */
static int keep_undominated(row *rows, int count, row new)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (dominates(&rows[i], &new))
            return count;
    for (int i = 0; i < count; i++)
        if (!dominates(&new, &rows[i]))
            rows[kept++] = rows[i];
    rows[kept] = new;
    return kept + 1;
}

/* The row's needs as bits of an index into `table`, which gains those that it lacks. */
static int row_mask(go_bit_table *table, const row *r)
{
    int mask = 0;
    for (int k = 0; k < r->n_needs; k++) {
        int at = 0;
        while (at < table->n_vars && table->var[at] != r->needs[k])
            at++;
        table->var[at] = r->needs[k];
        table->n_vars += at == table->n_vars;
        mask |= 1 << at;
    }
    return mask;
}

/* `owner` is a variable, or -1 for a class that is computed in any case. */
static void add_table(extractor *x, int owner, const row *rows, int count)
{
    go_bit_table table = { 0 };
    for (int i = 0; i < count; i++)
        row_mask(&table, &rows[i]);
    const int size = 1 << table.n_vars;
    table.value = GO_NEW(x->arena, double, owner < 0 ? size : 2 * size);
    double *computed = owner < 0 ? table.value : table.value + size;
    for (int index = 0; index < size; index++)
        computed[index] = INFINITY;
    for (int i = 0; i < count; i++) {
        const int mask = row_mask(&table, &rows[i]);
        for (int index = mask; index < size; index = (index + 1) | mask)
            computed[index] = rows[i].cost < computed[index] ? rows[i].cost : computed[index];
    }
    if (owner >= 0)
        table.var[table.n_vars++] = owner;
    GO_PUSH(x->arena, &x->tables, table);
}

/* Folds the oldest needs into free "both of these" variables, which rows with a common start
 * share. So the concats of a dense block make a chain, and not a clique. */
static void shorten(extractor *x, row *r)
{
    if (r->n_needs <= MAX_NEEDS)
        return;
    for (; r->n_needs > 2; r->needs++, r->n_needs--) {
        int *both = go_table_at(x->arena, &x->conjunctions, r->needs, 2 * sizeof *r->needs);
        if (*both < 0) {
            *both = x->n_vars++;
            add_table(x, *both, &(row){ 0, r->needs, 2 }, 1);
        }
        r->needs[1] = *both;
    }
}

/* Rows that span too many variables are split: the first few, or else a variable for the rest. */
static void add_class(extractor *x, int owner, row *rows, int count)
{
    for (;;) {
        go_bit_table scope = { 0 };
        int taken = 0;
        for (; taken < count; taken++) {
            row_mask(&scope, &rows[taken]);
            if (scope.n_vars > MAX_SCOPE)
                break;
        }
        if (taken == count)
            break;
        int rest = x->n_vars++;
        const row displaced = rows[taken];
        rows[taken] = (row){ 0, &rest, 1 };
        add_table(x, owner, rows, taken + 1);
        rows[taken] = displaced;
        rows += taken;
        count -= taken;
        owner = rest;
    }
    add_table(x, owner, rows, count);
}

static void tabulate(extractor *x, int owner)
{
    row *rows = GO_NEW(x->arena, row, x->dag.options[owner].count);
    int count = 0;
    for (int i = 0; i < x->dag.options[owner].count; i++)
        count = keep_undominated(rows, count, row_of(x, option_of(x, owner, i)));
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < rows[i].n_needs; k++)
            x->state[x->dag.order.at[rows[i].needs[k]]].reached = true;
        shorten(x, &rows[i]);
    }
    add_class(x, x->state[owner].required ? -1 : x->state[owner].rank, rows, count);
}

/* Each class takes the option that adds least to the classes that are set. At the optimum that is
 * its cheapest with all needs set; after a guess, this is what repairs the guess. */
static void choose(const extractor *x, const bool *bit, int *choice)
{
    double *extra = GO_NEW(x->arena, double, x->problem->n_classes);
    for (int r = 0; r < x->dag.order.count; r++) {
        const int owner = x->dag.order.at[r];
        double least = INFINITY;
        for (int i = 0; i < x->dag.options[owner].count; i++) {
            const go_option *option = option_of(x, owner, i);
            double cost = option->cost;
            for (int k = 0; k < option->n_needs; k++) {
                const int need = option->needs[k];
                const bool met = bit[x->state[need].rank] || x->state[need].required;
                cost += met && (!x->state[owner].free || x->state[need].free) ? 0 : extra[need];
            }
            if (cost < least || i == 0) {
                least = cost;
                choice[owner] = x->dag.options[owner].at[i];
            }
        }
        extra[owner] = least;
    }
}

static void solve(extractor *x, go_arena *arena, go_solution *solution)
{
    const go_problem *problem = x->problem;
    const go_ints order = x->dag.order;
    for (int r = 0; r < order.count; r++) {
        x->state[order.at[r]].rank = r;
        find_free(x, order.at[r]);
        if (x->dag.options[order.at[r]].count > 1)
            drop_detoured(x, order.at[r]);
    }
    for (int r = order.count - 1; r >= 0; r--)
        if (x->state[order.at[r]].required && !x->state[order.at[r]].free)
            spread_required(x, order.at[r]);
    x->n_vars = order.count;
    for (int r = order.count - 1; r >= 0; r--) {
        const class_state *state = &x->state[order.at[r]];
        if ((state->required || state->reached) && !state->free)
            tabulate(x, order.at[r]);
    }
    const go_minimum minimum =
        go_eliminate(x->arena, x->n_vars, x->tables.at, x->tables.count,
                     problem->width_limit ? problem->width_limit : DEFAULT_WIDTH);

    int *choice = GO_NEW(x->arena, int, problem->n_classes);
    choose(x, minimum.bit, choice);
    for (int r = 0; r < order.count; r++)
        x->dag.options[order.at[r]] = (go_ints){ &choice[order.at[r]], 1, 1 };
    const go_ints needed = go_postorder(x->arena, problem, x->dag.options);
    solution->cost = 0;
    for (int i = 0; i < needed.count; i++) {
        GO_PUSH(arena, &solution->order, needed.at[i]);
        solution->choice[needed.at[i]] = choice[needed.at[i]];
        solution->cost += problem->options.at[choice[needed.at[i]]].cost;
    }
    const bool proven = minimum.exact || minimum.bound >= solution->cost * (1 - 1e-12);
    solution->bound = proven ? solution->cost : minimum.bound;
    solution->width = minimum.width;
}

go_solution go_extract(go_arena *arena, const go_problem *problem)
{
    go_solution solution = { GO_NEW(arena, int, problem->n_classes), .cost = INFINITY,
                             .bound = INFINITY };
    for (int c = 0; c < problem->n_classes; c++)
        solution.choice[c] = -1;
    extractor x = { .arena = go_arena_new(), .problem = problem };
    x.dag = go_make_acyclic(x.arena, problem);
    x.state = GO_NEW(x.arena, class_state, problem->n_classes);
    bool possible = true;
    for (int r = 0; r < problem->roots.count; r++) {
        possible &= x.dag.options[problem->roots.at[r]].count > 0;
        x.state[problem->roots.at[r]].required = true;
    }
    if (possible)
        solve(&x, arena, &solution);
    go_arena_free(x.arena);
    return solution;
}
