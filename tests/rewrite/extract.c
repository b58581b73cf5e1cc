#include "rewrite/extract/extract.h"

#include <math.h>

#include "base/number.h"
#include "support/test.h"

static void add(go_arena *arena, go_problem *problem, int owner, double cost, const int *needs,
                int n_needs)
{
    const go_option option = { owner, cost, GO_COPY(arena, needs, n_needs), n_needs };
    GO_PUSH(arena, &problem->options, option);
}

/* Class 0 is the root. Needs have higher numbers than their owner, unless `cyclic`. */
static go_problem random_problem(go_arena *arena, uint64_t seed, int n_classes, bool cyclic)
{
    go_problem problem = { .n_classes = n_classes };
    for (int owner = 0; owner < n_classes; owner++) {
        const int n_options = 1 + (int)(go_random(&seed) % (owner < 2 ? 6 : 3));
        for (int i = 0; i < n_options; i++) {
            const int first = cyclic && i > 0 ? 0 : owner + 1;
            int needs[7] = { 0 };
            const int n_needs =
                first < n_classes ? (int)(go_random(&seed) % (owner < 3 ? 8 : 3)) : 0;
            for (int k = 0; k < n_needs; k++)
                needs[k] = first + (int)(go_random(&seed) % (uint64_t)(n_classes - first));
            const double cost = (double)(go_random(&seed) % 12);
            add(arena, &problem, owner, cost * (n_needs ? 1 : 4), needs, n_needs);
        }
    }
    GO_PUSH(arena, &problem.roots, 0);
    return problem;
}

/* Tries every option of every needed class, from `owner` on. */
static double brute_force(const go_problem *problem, int owner, uint32_t needed)
{
    if (owner == problem->n_classes)
        return 0;
    if (!(needed >> owner & 1))
        return brute_force(problem, owner + 1, needed);
    double least = INFINITY;
    for (int i = 0; i < problem->options.count; i++) {
        const go_option *option = &problem->options.at[i];
        if (option->owner != owner)
            continue;
        uint32_t more = needed;
        for (int k = 0; k < option->n_needs; k++)
            more |= 1U << option->needs[k];
        least = fmin(least, option->cost + brute_force(problem, owner + 1, more));
    }
    return least;
}

static void assert_valid(const go_problem *problem, const go_solution *solution)
{
    uint32_t done = 0;
    double cost = 0;
    for (int i = 0; i < solution->order.count; i++) {
        const go_option *option = &problem->options.at[solution->choice[solution->order.at[i]]];
        ck_assert_int_eq(option->owner, solution->order.at[i]);
        for (int k = 0; k < option->n_needs; k++)
            ck_assert(done >> option->needs[k] & 1);
        done |= 1U << option->owner;
        cost += option->cost;
    }
    ck_assert(done & 1);
    ck_assert_double_eq(cost, solution->cost);
}

GO_TEST(extraction_equals_brute_force)
{
    for (uint64_t seed = 0; seed < 600; seed++) {
        const go_problem problem = random_problem(arena, seed, 2 + (int)(seed % 13), false);
        const go_solution solution = go_extract(arena, &problem);
        assert_valid(&problem, &solution);
        ck_assert_double_eq(solution.cost, brute_force(&problem, 0, 1));
        ck_assert_double_eq(solution.bound, solution.cost);
    }
}

GO_TEST(past_the_width_limit_the_optimum_lies_between_bound_and_cost)
{
    int gaps = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        go_problem problem = random_problem(arena, seed, 14, false);
        problem.width_limit = 2;
        const go_solution solution = go_extract(arena, &problem);
        const double optimum = brute_force(&problem, 0, 1);
        assert_valid(&problem, &solution);
        ck_assert_double_le(solution.bound, optimum);
        ck_assert_double_ge(solution.cost, optimum);
        gaps += solution.bound < solution.cost;
    }
    ck_assert_int_gt(gaps, 0);
}

GO_TEST(a_choice_has_no_cycle)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        const go_problem problem = random_problem(arena, seed, 12, true);
        const go_solution solution = go_extract(arena, &problem);
        assert_valid(&problem, &solution);
    }
}

GO_TEST(a_shared_class_is_paid_for_once)
{
    go_problem problem = { .n_classes = 4 };
    add(arena, &problem, 0, 0, (int[]){ 1, 2 }, 2);
    for (int owner = 1; owner <= 2; owner++) {
        add(arena, &problem, owner, 7, (int[]){ 0 }, 0);
        add(arena, &problem, owner, 1, (int[]){ 3 }, 1);
    }
    add(arena, &problem, 3, 10, (int[]){ 0 }, 0);
    GO_PUSH(arena, &problem.roots, 0);
    ck_assert_double_eq(go_extract(arena, &problem).cost, 12);
}

GO_TEST(a_root_that_cannot_be_computed_costs_infinity)
{
    go_problem problem = { .n_classes = 2 };
    add(arena, &problem, 0, 1, (int[]){ 1 }, 1);
    add(arena, &problem, 1, 1, (int[]){ 0 }, 1);
    GO_PUSH(arena, &problem.roots, 0);
    ck_assert(isinf(go_extract(arena, &problem).cost));
}
