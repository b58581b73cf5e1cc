/* A grouped convolution as one ordinary convolution for each group, in turn. That opens to it the
 * algorithms that know nothing of groups, such as Winograd's. */
#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/direct.h"
#include "backends/cpu/winograd/families.h"

enum {
    LEAST_CHANNELS = 16, /* Narrower groups do better side by side, in one vector. */
    MOST_GROUPS = 64,
    INNER = GO_MAX_PARAMS - 1, /* The parameter that says which of these runs each group. */
};

static const go_cpu_family *const inner_families[] = { &go_cpu_direct_family,
                                                       &go_cpu_winograd_family,
                                                       &go_cpu_winograd_1d_family,
                                                       &go_cpu_integer_winograd_family };

/* `kernel` points to the rest, so a group is never copied. */
typedef struct group {
    go_kernel kernel;
    go_stage stage;
    go_window window;
    go_operand operand[GO_MAX_OPERANDS];
} group;

static int64_t groups_of(const go_stage *stage)
{
    return stage->anchor == GO_OP_CONV ? ((const go_window *)stage->attrs.at)->groups : 1;
}

static bool narrow(go_operand *operand, int axis, int64_t number, int64_t groups)
{
    const int64_t count = operand->type.dim[axis] /= groups;
    return go_access_view(&operand->access, GO_OP_SLICE, GO_ATTRS(axis, number * count, 1, count));
}

/* False if no access can say some operand's slice. */
static bool group_of(const go_kernel *kernel, int64_t number, group *g)
{
    const go_stage *whole = kernel->stage[0];
    const int64_t groups = groups_of(whole);
    g->window = *(const go_window *)whole->attrs.at;
    g->window.groups = 1;
    g->stage = *whole;
    g->stage.attrs = GO_ATTRS_OF(&g->window);
    g->stage.operand = g->operand;
    g->stage.domain.dim[1] /= groups;
    g->kernel = *kernel;
    g->kernel.stage[0] = &g->stage;
    bool fits = narrow(&g->stage.out, 1, number, groups);
    for (int k = 0; k < whole->n_operands && fits; k++) {
        g->operand[k] = whole->operand[k];
        fits = narrow(&g->operand[k], go_is_of_weights(whole, k) ? 0 : 1, number, groups);
    }
    return fits;
}

typedef struct relay {
    go_cpu_query query;
    const go_cpu_query *asker;
    const go_kernel *body;
    int inner;
} relay;

static void offer_for_all(const go_cpu_query *query, const go_kernel *one, const go_cpu_work *each)
{
    const relay *r = (const relay *)query;
    /* The first micro-kernel takes all the groups at once. */
    if (inner_families[r->inner] == &go_cpu_direct_family &&
        !go_tiling_of(one->algorithm).micro_number)
        return;
    go_kernel kernel = *one;
    kernel.stage[0] = r->body->stage[0];
    kernel.algorithm[0].param[INNER] = r->inner;
    kernel.scratch_bytes -= (size_t)each->packed_bytes;
    go_cpu_work work = *each;
    for (int64_t i = 1; i < groups_of(kernel.stage[0]); i++) {
        go_cpu_add_work(&work, each);
        work.packed_bytes += each->packed_bytes;
        work.multiply_adds += each->multiply_adds;
        work.n_barriers++;
    }
    go_cpu_accept(r->asker, &kernel, &work);
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    const int64_t groups = groups_of(stage);
    if (body->n_stages != 1 || query->request->plain || groups == 1 || groups > MOST_GROUPS ||
        go_min(stage->operand[0].type.dim[1], stage->domain.dim[1]) < LEAST_CHANNELS * groups)
        return;
    group g;
    for (int64_t number = groups; number-- > 0;)
        if (!group_of(body, number, &g))
            return;
    const go_kernel *like = query->request->like;
    int n_offered = 0;
    relay r = { *query, query, body };
    r.query.take = offer_for_all;
    r.query.n_offered = &n_offered;
    for (; r.inner < GO_COUNT(inner_families); r.inner++) {
        const go_cpu_family *family = inner_families[r.inner];
        if ((!like || (like->algorithm[0].id == query->family &&
                       like->algorithm[0].param[INNER] == r.inner)) &&
            (family->decodes || !go_stage_decodes(stage)))
            family->offer(&r.query, &g.kernel);
    }
}

typedef struct prepared {
    const go_cpu_family *family;
    int64_t groups;
    const void **each;
} prepared;

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    const int inner = kernel->algorithm[0].param[INNER];
    prepared *p = GO_NEW(setup->arena, prepared, 1);
    p->groups = groups_of(stage);
    GO_REQUIRE(kernel->n_stages == 1 && p->groups > 1 && p->groups <= MOST_GROUPS && inner >= 0 &&
                   inner < GO_COUNT(inner_families),
               "the plan's algorithm does not fit its kernel");
    p->family = inner_families[inner];
    p->each = GO_NEW(setup->arena, const void *, p->groups);
    for (int64_t number = 0; number < p->groups; number++) {
        group *g = GO_NEW(setup->arena, group, 1);
        GO_REQUIRE(group_of(kernel, number, g), "the plan's algorithm does not fit its kernel");
        p->each[number] = p->family->prepare(setup, &g->kernel);
    }
    return p;
}

static void run(const void *argument, const go_cpu_worker *caller)
{
    const prepared *p = argument;
    for (int64_t number = 0; number < p->groups; number++)
        p->family->run(p->each[number], caller);
}

const go_cpu_family go_cpu_by_group_family = { offer, prepare, run, .decodes = true };
