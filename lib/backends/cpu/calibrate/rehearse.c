/* Networks as trials. Their kernels are those that the search favours, chains included, and each
 * finds the caches as its neighbours in a model would leave them. */
#include "backends/cpu/calibrate/networks.h"
#include "backends/cpu/calibrate/rig.h"
#include "rewrite/search.h"

/* Of the budget: when planning ends, and what one round may take. */
static const double ends_by = 0.55, round_share = 0.1;

/* The most telling come first. The sizes are of no published model, and no weight, input or output
 * is larger than the rig's memory. */
static const go_network networks[] = {
    { GO_INVERTED, 1, 192, 16 },      { GO_RESIDUAL, 1, 192, 32, 1 },
    { GO_ENCODER, 1, 144, 448, 64 },  { GO_RESIDUAL, 1, 208, 48 },
    { GO_DENSE, 1, 192, 48 },         { GO_ENCODER, 1, 41, 640, 32 },
    { GO_MIXER, 1, 192, 64 },         { GO_DENOISER, 1, 24, 112 },
    { GO_ENCODER, 1, 2, 896, 64 },    { GO_RESIDUAL, 1, 256, 32, 16 },
    { GO_INVERTED, 1, 256, 24, 1 },   { GO_RESIDUAL, 6, 192, 48 },
    { GO_ENCODER, 1, 700, 192, 24 },  { GO_RESIDUAL, 8, 208, 48, 1 },
    { GO_ENCODER, 1, 211, 1152, 64 }, { GO_ENCODER, 12, 96, 512, 32 },
    { GO_RESIDUAL, 1, 176, 80, 1 },   { GO_RESIDUAL, 1, 512, 64 },
};

/* The CPU backend, keeping the work of each kernel that it offers. */
typedef struct recorder {
    go_backend backend;
    struct record {
        go_arena *arena;
        go_table places; /* By fingerprint. */
        GO_VEC(go_cpu_work) works;
        size_t model_bytes;
    } * record;
} recorder;

static void take(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work)
{
    const go_request *request = query->request;
    struct record *r = ((const recorder *)request->target->backend)->record;
    const uint64_t fingerprint = go_kernel_fingerprint(kernel);
    int *place = go_table_at(r->arena, &r->places, &fingerprint, sizeof fingerprint);
    if (*place < 0) {
        *place = r->works.count;
        GO_PUSH(r->arena, &r->works, *work);
    }
    r->model_bytes = go_cpu_model_bytes(request);
    request->accept(request, kernel);
}

static void offer(const go_request *request, const go_kernel *body)
{
    const go_cpu_machine *machine = &go_cpu_state_of(request->target)->machine;
    go_cpu_offer_all((go_cpu_query){ request, machine, .take = take }, body);
}

static go_trial plan_trial(const go_rig *rig, go_arena *scratch, go_graph *graph, bool plain)
{
    struct record record = { scratch };
    recorder backend = { go_cpu_backend, &record };
    backend.backend.offer = offer;
    go_target target = rig->target;
    target.backend = &backend.backend;
    const go_plan *plan = go_search_plan(
        rig->arena, go_search_run(scratch, graph, &target, &(go_search_options){ plain }));
    go_cpu_work *work = GO_NEW(rig->arena, go_cpu_work, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const uint64_t fingerprint = go_kernel_fingerprint(&plan->steps.at[i].kernel);
        const int place = go_table_get(&record.places, &fingerprint, sizeof fingerprint);
        if (place >= 0) /* A step with no work, and so no tasks, is not fitted. */
            work[i] = record.works.at[place];
    }
    return (go_trial){ .plan = plan, .work = work, .model_bytes = record.model_bytes };
}

static void add_trials(go_rig *rig, go_weights *weights, go_trial trial)
{
    trial.executable = go_cpu_compile(rig->arena, &rig->target, trial.plan, weights);
    void **places = GO_NEW(rig->arena, void *, 2);
    places[0] = rig->flood;
    places[1] = rig->activations;
    trial.inputs = (const void *const *)places;
    trial.outputs = places + 1;

    /* Weights that the last cache may keep are timed cold, and then warm. */
    const bool stays = (double)trial.model_bytes < rig->machine->cache_bytes[GO_L3];
    go_trial cold = trial;
    cold.model_bytes = 0;
    GO_PUSH(rig->arena, &rig->trials, cold);
    if (stays)
        GO_PUSH(rig->arena, &rig->trials, trial);
    rig->round_ns += (1 + stays) * trial.plan->predicted_ns;
}

static void add_network(go_rig *rig, go_weights *weights, const go_network *network, bool plain)
{
    go_arena *scratch = go_arena_new();
    go_trial trial =
        plan_trial(rig, scratch, go_network_graph(scratch, network, rig->flood), plain);
    trial.name =
        go_format(rig->arena, "%s%s", go_network_name(scratch, network), plain ? "-O0" : "");
    if (rig->round_ns + trial.plan->predicted_ns < round_share * rig->budget_ns)
        add_trials(rig, weights, trial);
    go_arena_free(scratch);
}

/* A network's two plans share weights, so many others run between them. */
void go_rig_add_networks(go_rig *rig, int most, int most_plain)
{
    go_weights *weights[GO_COUNT(networks)] = { NULL };
    int count = 0;
    for (; count < go_min(most, GO_COUNT(networks)) && go_rig_has_time(rig, ends_by); count++) {
        go_rig_gauge_adders(rig);
        weights[count] = rig->target.backend->new_weights(rig->arena, &rig->target);
        add_network(rig, weights[count], &networks[count], false);
    }
    for (int i = 0; i < go_min(count, most_plain) && go_rig_has_time(rig, ends_by); i++)
        add_network(rig, weights[i], &networks[i], true);
}
