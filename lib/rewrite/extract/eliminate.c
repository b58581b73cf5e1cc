#include "rewrite/extract/eliminate.h"

#include <string.h>

#include "base/number.h"

enum {
    MAX_DEGREE = 48,     /* Past this, neighbours are not counted. */
    BLOCK_BITS = 9,      /* Sums are made in blocks that stay in L1. */
    NARROW_LIMIT = 10,   /* The width limit once the budget is spent, or the optimum lost. */
    BUDGET = 1 << 25,    /* Table entries in all... */
    BUDGET_PER_VAR = 256 /* ...and more for a larger problem. */
};

typedef struct variable {
    go_ints tables; /* Those that hold it; once it is eliminated, those that held it then. */
    /* Where they were summed in one group: for each entry of table `rest`, the better bit. Their
     * memory is then used again. */
    const uint8_t *better;
    int rest;
    int64_t priority;
    int mark, slot;
    bool eliminated;
} variable;

typedef struct solver {
    go_arena *arena;
    variable *var;
    GO_VEC(go_bit_table) tables;
    GO_VEC(bool) spent;
    GO_VEC(int64_t) heap; /* Of priorities, which end in their variable. Stale ones are skipped. */
    GO_VEC(int) index;
    GO_VEC(double *) unused[GO_MAX_WIDTH]; /* Room for tables, by their number of variables. */
    int n_given, mark, width_limit;
    int64_t budget;
    go_minimum result;
} solver;

static void heap_push(solver *s, int64_t priority)
{
    GO_PUSH(s->arena, &s->heap, priority);
    int at = s->heap.count - 1;
    for (; at > 0 && s->heap.at[(at - 1) / 2] > priority; at = (at - 1) / 2)
        s->heap.at[at] = s->heap.at[(at - 1) / 2];
    s->heap.at[at] = priority;
}

static int64_t heap_pop(solver *s)
{
    int64_t *heap = s->heap.at;
    const int64_t least = heap[0], last = heap[--s->heap.count];
    int at = 0;
    for (int child = 1; child < s->heap.count; at = child, child = 2 * at + 1) {
        child += child + 1 < s->heap.count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return least;
}

static void add_table(solver *s, const go_bit_table *table)
{
    if (table->n_vars == 0)
        s->result.bound += table->value[0];
    for (int i = 0; i < table->n_vars; i++)
        GO_PUSH(s->arena, &s->var[table->var[i]].tables, s->tables.count);
    GO_PUSH(s->arena, &s->tables, *table);
    GO_PUSH(s->arena, &s->spent, false);
}

/* The variable's table number `i`, or NULL past the last. Spent ones are dropped on the way. */
static const go_bit_table *live_table(solver *s, int v, int i)
{
    go_ints *tables = &s->var[v].tables;
    while (i < tables->count && s->spent.at[tables->at[i]])
        tables->at[i] = tables->at[--tables->count];
    return i < tables->count ? &s->tables.at[tables->at[i]] : NULL;
}

/* Lists and marks up to MAX_DEGREE of the variables that share a table with `v`. */
static int neighbours(solver *s, int v, int *found)
{
    int count = 0;
    s->mark++;
    const go_bit_table *table;
    for (int t = 0; count < MAX_DEGREE && (table = live_table(s, v, t)) != NULL; t++) {
        for (int i = 0; i < table->n_vars && count < MAX_DEGREE; i++) {
            variable *other = &s->var[table->var[i]];
            if (table->var[i] != v && other->mark != s->mark) {
                other->mark = s->mark;
                other->slot = count;
                found[count++] = table->var[i];
            }
        }
    }
    return count;
}

/* How many marked variables share no table with `v`. A hub is taken to touch them all. */
static int strangers(solver *s, int v, int n_marked)
{
    uint64_t met = 0;
    const go_bit_table *table;
    for (int t = 0; (table = live_table(s, v, t)) != NULL; t++) {
        if (t == MAX_DEGREE)
            return 0;
        for (int i = 0; i < table->n_vars; i++)
            if (s->var[table->var[i]].mark == s->mark)
                met |= UINT64_C(1) << s->var[table->var[i]].slot;
    }
    return n_marked - __builtin_popcountll(met);
}

static void prioritise(solver *s, int v)
{
    int found[MAX_DEGREE];
    const int degree = neighbours(s, v, found);
    int64_t fill = MAX_DEGREE * MAX_DEGREE;
    if (degree < s->width_limit) {
        fill = 0;
        for (int i = 0; i < degree; i++)
            fill += strangers(s, found[i], degree);
    }
    const int64_t priority = (fill * (MAX_DEGREE + 1) + degree) << 32 | v;
    if (priority != s->var[v].priority)
        heap_push(s, s->var[v].priority = priority);
}

static int position(const go_bit_table *table, int v)
{
    for (int i = 0; i < table->n_vars; i++)
        if (table->var[i] == v)
            return i;
    return -1;
}

/* Widens `scope` to hold the table's variables, unless that passes `limit`. */
static bool widen(go_bit_table *scope, const go_bit_table *table, int limit)
{
    go_bit_table wider = *scope;
    for (int i = 0; i < table->n_vars; i++) {
        if (position(&wider, table->var[i]) >= 0)
            continue;
        if (wider.n_vars >= limit)
            return false;
        wider.var[wider.n_vars++] = table->var[i];
    }
    *scope = wider;
    return true;
}

/* For each setting of `count` of the scope's bits from `first` on, its part of an index into
 * `table`. */
static void list_indices(const go_bit_table *scope, const go_bit_table *table, int first, int count,
                         int *index)
{
    index[0] = 0;
    for (int bit = 0; bit < count; bit++) {
        const int at = position(table, scope->var[first + bit]), step = at < 0 ? 0 : 1 << at;
        for (int i = 0; i < 1 << bit; i++)
            index[(1 << bit) + i] = index[i] + step;
    }
}

static double *take_values(solver *s, int n_vars)
{
    return s->unused[n_vars].count > 0 ? s->unused[n_vars].at[--s->unused[n_vars].count]
                                       : go_alloc_data(s->arena, sizeof(double) << n_vars);
}

/* Sums `count` tables over `scope`, a block at a time, and minimises over its first variable.
 * Returns a bit for each entry of the result: the variable's better setting. */
static uint8_t *project(solver *s, const go_bit_table *scope, const int *tables, int count)
{
    const int low = (int)go_min(scope->n_vars, BLOCK_BITS), high = scope->n_vars - low;
    const int block = 1 << low, stride = block + (1 << high), size = 1 << (scope->n_vars - 1);
    GO_RESERVE(s->arena, &s->index, (int64_t)count * stride);
    for (int t = 0, *index = s->index.at; t < count; t++, index += stride) {
        list_indices(scope, &s->tables.at[tables[t]], 0, low, index);
        list_indices(scope, &s->tables.at[tables[t]], low, high, index + block);
    }
    go_bit_table rest = { scope->n_vars - 1, .value = take_values(s, scope->n_vars - 1) };
    memcpy(rest.var, scope->var + 1, (size_t)rest.n_vars * sizeof *rest.var);
    uint8_t *better = GO_NEW(s->arena, uint8_t, size / 8 + 1);
    for (int h = 0, at = 0; h < 1 << high; h++) {
        double sum[1 << BLOCK_BITS];
        memset(sum, 0, (size_t)block * sizeof *sum);
        const int *index = s->index.at;
        for (int t = 0; t < count; t++, index += stride) {
            const double *value = s->tables.at[tables[t]].value + index[block + h];
            for (int i = 0; i < block; i++)
                sum[i] += value[index[i]];
        }
        for (int i = 0; i + 1 < block; i += 2, at++) {
            rest.value[at] = sum[i + 1] < sum[i] ? sum[i + 1] : sum[i];
            better[at / 8] |= (uint8_t)((sum[i + 1] < sum[i]) << at % 8);
        }
    }
    add_table(s, &rest);
    s->result.width = (int)go_max(s->result.width, scope->n_vars);
    if ((s->budget -= size) < 0)
        s->width_limit = (int)go_min(s->width_limit, NARROW_LIMIT);
    return better;
}

static void eliminate(solver *s, int v)
{
    for (int t = 0; live_table(s, v, t); t++)
        s->spent.at[s->var[v].tables.at[t]] = true;
    const go_ints held = s->var[v].tables;
    const int first_new = s->tables.count;
    s->var[v].eliminated = true;
    for (int first = 0, end; first < held.count; first = end) {
        go_bit_table scope = { 1, { v } };
        widen(&scope, &s->tables.at[held.at[first]], GO_MAX_WIDTH);
        end = first + 1;
        while (end < held.count && widen(&scope, &s->tables.at[held.at[end]], s->width_limit))
            end++;
        const uint8_t *better = project(s, &scope, held.at + first, end - first);
        s->var[v].better = first == 0 ? better : NULL;
        s->var[v].rest = first_new;
        s->result.exact &= first == 0;
    }
    for (int t = 0; t < held.count && s->var[v].better; t++) {
        const go_bit_table *table = &s->tables.at[held.at[t]];
        if (held.at[t] >= s->n_given)
            GO_PUSH(s->arena, &s->unused[table->n_vars], table->value);
    }
    if (!s->result.exact)
        s->width_limit = (int)go_min(s->width_limit, NARROW_LIMIT);
    for (int t = first_new; t < s->tables.count; t++)
        for (int i = 0; i < s->tables.at[t].n_vars; i++)
            prioritise(s, s->tables.at[t].var[i]);
}

static int index_into(const solver *s, const go_bit_table *table)
{
    int index = 0;
    for (int i = 0; i < table->n_vars; i++)
        index |= s->result.bit[table->var[i]] << i;
    return index;
}

/* The best bit for `v`, given those of the variables that were eliminated after it. */
static bool best_bit(const solver *s, int v)
{
    if (s->var[v].better) {
        const int index = index_into(s, &s->tables.at[s->var[v].rest]);
        return s->var[v].better[index / 8] >> index % 8 & 1;
    }
    double cost[2] = { 0, 0 };
    for (int t = 0; t < s->var[v].tables.count; t++) {
        const go_bit_table *table = &s->tables.at[s->var[v].tables.at[t]];
        const int index = index_into(s, table);
        cost[0] += table->value[index];
        cost[1] += table->value[index | 1 << position(table, v)];
    }
    return cost[1] < cost[0];
}

go_minimum go_eliminate(go_arena *arena, int n_vars, const go_bit_table *tables, int n_tables,
                        int width_limit)
{
    solver s = { .result = { .bit = GO_NEW(arena, bool, n_vars), .exact = true },
                 .arena = go_arena_new(),
                 .n_given = n_tables,
                 .width_limit = (int)go_min(width_limit, GO_MAX_WIDTH),
                 .budget = BUDGET + (int64_t)BUDGET_PER_VAR * n_vars };
    s.var = GO_NEW(s.arena, variable, n_vars);
    for (int t = 0; t < n_tables; t++)
        add_table(&s, &tables[t]);
    for (int v = 0; v < n_vars; v++) {
        s.var[v].priority = -1;
        if (s.var[v].tables.count > 0)
            prioritise(&s, v);
    }
    go_ints order = { 0 };
    while (s.heap.count > 0) {
        const int64_t priority = heap_pop(&s);
        const int v = (int)(priority & INT32_MAX);
        if (!s.var[v].eliminated && s.var[v].priority == priority) {
            go_poll();
            eliminate(&s, v);
            GO_PUSH(s.arena, &order, v);
        }
    }
    for (int i = order.count - 1; i >= 0; i--)
        s.result.bit[order.at[i]] = best_bit(&s, order.at[i]);
    go_arena_free(s.arena);
    return s.result;
}
