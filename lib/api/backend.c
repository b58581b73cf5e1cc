/* A host's runtime as a backend that the search can ask. It only offers; the host does the running.
 */
#include <math.h>

#include "api/objects.h"

static bool fuses(const go_target *target, go_op op, go_dtype from, go_dtype to)
{
    const graphopt_backend *host = target->user;
    return !host->fuses ||
           host->fuses(host->user, go_ops[op].name, (graphopt_dtype)from, (graphopt_dtype)to);
}

static const char *const algorithms[] = { "host", NULL };

static void offer(const go_request *request, const go_kernel *body)
{
    const graphopt_backend *host = request->target->user;
    go_arena *arena = go_arena_new();
    const double cost_ms = host->cost_ms(host->user, go_api_kernel(arena, body));
    go_arena_free(arena);
    GO_USAGE(!isnan(cost_ms), "the host's cost for a %s kernel is not a number",
             go_kernel_kind(body).str);
    if (cost_ms < 0 || isinf(cost_ms))
        return;
    go_kernel kernel = { .n_stages = body->n_stages, .price = { .cost_ns = 1e6 * cost_ms } };
    for (int i = 0; i < body->n_stages; i++) {
        kernel.stage[i] = body->stage[i];
        kernel.algorithm[i].name = algorithms[0];
    }
    request->accept(request, &kernel);
}

const go_target *go_api_target(go_arena *arena, const graphopt_backend *backend)
{
    static const go_backend table = {
        .name = "host", .fuses = fuses, .offer = offer, .algorithms = algorithms
    };
    graphopt_backend *kept = GO_NEW(arena, graphopt_backend, 1);
    go_api_copy_struct(kept, sizeof *kept, backend, "graphopt_backend");
    GO_USAGE(kept->cost_ms, "a backend needs a cost_ms function");
    const go_target target = { .backend = &table, .threads = 1, .user = kept };
    return GO_COPY(arena, &target, 1);
}
