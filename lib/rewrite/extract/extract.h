/* Exact extraction: the cheapest acyclic choice of one option for every class that is needed, with
 * a class that several options need paid for once. It knows nothing of what the classes mean. */
#ifndef GO_REWRITE_EXTRACT_H
#define GO_REWRITE_EXTRACT_H

#include "base/arena.h"

/* One way to compute class `owner`. */
typedef struct go_option {
    int owner;
    double cost; /* Not negative. INFINITY leaves the option out. */
    const int *needs;
    int n_needs;
} go_option;

typedef struct go_problem {
    int n_classes;
    GO_VEC(go_option) options;
    go_ints roots;
    int width_limit; /* The most classes in one table; 0 for the default. */
} go_problem;

typedef struct go_solution {
    int *choice;   /* For each class its option, or -1 if it is not needed. */
    go_ints order; /* The needed classes, depth first from the roots, each after its needs. */
    double cost;   /* INFINITY, with nothing chosen, if a root cannot be computed. */
    double bound;  /* No choice costs less. Equal to `cost` unless the width limit was met. */
    int width;
} go_solution;

/* Options that would close a cycle are dropped first, so the optimum is among those that remain.
 * Of two options with the same needs and cost, the earlier is chosen. */
go_solution go_extract(go_arena *arena, const go_problem *problem);

#endif
