#include "rewrite/extract/acyclic.h"

#include <math.h>

go_ints go_postorder(go_arena *arena, const go_problem *problem, const go_ints *options)
{
    typedef struct {
        int owner, option, need;
    } frame;
    frame *stack = GO_NEW(arena, frame, problem->n_classes);
    bool *seen = GO_NEW(arena, bool, problem->n_classes);
    go_ints order = { 0 };
    for (int r = 0, depth = 0; r < problem->roots.count || depth > 0;) {
        int next;
        frame *top = depth > 0 ? &stack[depth - 1] : NULL;
        if (!top) {
            next = problem->roots.at[r++];
        } else if (top->option == options[top->owner].count) {
            GO_PUSH(arena, &order, top->owner);
            depth--;
            continue;
        } else {
            const go_option *option = &problem->options.at[options[top->owner].at[top->option]];
            if (top->need == option->n_needs) {
                *top = (frame){ top->owner, top->option + 1, 0 };
                continue;
            }
            next = option->needs[top->need++];
        }
        if (!seen[next])
            stack[depth++] = (frame){ .owner = next };
        seen[next] = true;
    }
    return order;
}

typedef struct sorter {
    go_arena *arena;
    const go_problem *problem;
    go_ints *options, *readers; /* For each class: its options, and the options that need it. */
    int *waiting;               /* For each option, its needs that are not yet placed. */
    int *n_ready, *rank;        /* For each class: options with none, and its place in postorder. */
    bool *placed;
    int first_ready; /* No class before this in postorder is ready and not placed. */
    go_ints order;
} sorter;

static void enqueue(sorter *s, int owner)
{
    go_ints *options = &s->options[owner];
    int kept = 0;
    for (int i = 0; i < options->count; i++)
        if (s->waiting[options->at[i]] == 0)
            options->at[kept++] = options->at[i];
    options->count = kept;
    s->placed[owner] = true;
    GO_PUSH(s->arena, &s->order, owner);
}

static void option_ready(sorter *s, int option)
{
    const int owner = s->problem->options.at[option].owner;
    if (s->placed[owner])
        return;
    if (s->rank[owner] < s->first_ready)
        s->first_ready = s->rank[owner];
    if (++s->n_ready[owner] == s->options[owner].count)
        enqueue(s, owner);
}

go_acyclic go_make_acyclic(go_arena *arena, const go_problem *problem)
{
    const int n = problem->n_classes;
    sorter s = { .arena = arena,
                 .problem = problem,
                 .options = GO_NEW(arena, go_ints, n),
                 .readers = GO_NEW(arena, go_ints, n),
                 .waiting = GO_NEW(arena, int, problem->options.count),
                 .n_ready = GO_NEW(arena, int, n),
                 .rank = GO_NEW(arena, int, n),
                 .placed = GO_NEW(arena, bool, n) };
    for (int i = 0; i < problem->options.count; i++)
        if (isfinite(problem->options.at[i].cost))
            GO_PUSH(arena, &s.options[problem->options.at[i].owner], i);
    const go_ints reached = go_postorder(arena, problem, s.options);
    go_ints leaves = { 0 };
    for (int r = 0; r < reached.count; r++) {
        const go_ints options = s.options[reached.at[r]];
        s.rank[reached.at[r]] = r;
        for (int i = 0; i < options.count; i++) {
            const go_option *option = &problem->options.at[options.at[i]];
            s.waiting[options.at[i]] = option->n_needs;
            for (int k = 0; k < option->n_needs; k++)
                GO_PUSH(arena, &s.readers[option->needs[k]], options.at[i]);
            if (option->n_needs == 0)
                GO_PUSH(arena, &leaves, options.at[i]);
        }
    }
    for (int i = 0; i < leaves.count; i++)
        option_ready(&s, leaves.at[i]);

    /* When no class has all its options ready, the deepest one that has any gives up the rest. */
    for (int done = 0; done < s.order.count || s.first_ready < reached.count;) {
        if (done < s.order.count) {
            const go_ints readers = s.readers[s.order.at[done++]];
            for (int i = 0; i < readers.count; i++)
                if (--s.waiting[readers.at[i]] == 0)
                    option_ready(&s, readers.at[i]);
        } else {
            const int owner = reached.at[s.first_ready++];
            if (!s.placed[owner] && s.n_ready[owner] > 0)
                enqueue(&s, owner);
        }
    }
    for (int c = 0; c < n; c++)
        if (!s.placed[c])
            s.options[c].count = 0;
    return (go_acyclic){ s.order, s.options };
}
