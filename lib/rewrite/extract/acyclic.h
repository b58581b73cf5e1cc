/* The first step of extraction: an order of the classes, and the options that respect it. */
#ifndef GO_REWRITE_EXTRACT_ACYCLIC_H
#define GO_REWRITE_EXTRACT_ACYCLIC_H

#include "rewrite/extract/extract.h"

typedef struct go_acyclic {
    go_ints order;    /* The classes that the roots reach and that can be computed, needs first. */
    go_ints *options; /* For each class, its options whose needs all come before it. */
} go_acyclic;

/* An option is dropped only if it cannot be computed or its owner lies on a cycle. */
go_acyclic go_make_acyclic(go_arena *arena, const go_problem *problem);

/* The classes that `options` reach from the roots, depth first, each after what it reaches. */
go_ints go_postorder(go_arena *arena, const go_problem *problem, const go_ints *options);

#endif
