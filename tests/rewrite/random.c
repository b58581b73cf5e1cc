/* Random graphs, optimised and run, against the reference interpreter. For a longer hunt, set
 * GRAPHOPT_TEST_SEEDS to the number of graphs for each case. */
#include <stdlib.h>

#include "support/answers.h"
#include "support/random_graph.h"

enum { CASES = 20, SEEDS = 10 };

GO_TEST_EACH(every_plan_of_a_random_graph_gives_the_reference_answer, CASES)
{
    const char *more = getenv("GRAPHOPT_TEST_SEEDS");
    const go_target *target = go_test_target(arena);
    for (uint64_t k = 0; k < (more ? strtoull(more, NULL, 10) : SEEDS); k++)
        go_test_random_plans(target, k * CASES + (uint64_t)i, 3);
}
