/* Plans for a range of sizes. */
#ifndef GO_REWRITE_RANGE_H
#define GO_REWRITE_RANGE_H

#include "plan/range.h"
#include "rewrite/search.h"

/* The plan, with its range, of a search of a graph whose dimensions follow an example. It borrows
 * their go_sizes. Fails with GRAPHOPT_ERR_INVALID if a kernel has no template. */
go_plan *go_search_range(go_arena *arena, const go_search *search);

/* The plan for `values`, which have passed go_sizes_solve(). It shares with `plan` the stages that
 * do not change. Fails with GRAPHOPT_ERR_INVALID where a kernel cannot be had at these sizes. */
go_plan *go_range_bind(go_arena *arena, const go_plan *plan, const int64_t *values,
                       const go_target *target);

/* Fails likewise unless each template gives a kernel for the example itself. */
void go_range_check(const go_plan *plan, const go_target *target);

#endif
