/* Timing each family's probes as a model would meet them, and fitting the terms to those times.
 *
 * In a model a kernel runs once, on activations that were just written and weights that were last
 * read a whole run ago. So the probes take turns, the caches are flooded between turns, and each
 * probe's activations are written just before it starts. */
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/body.h"
#include "backends/cpu/calibrate/rig.h"
#include "base/clock.h"
#include "cost/fit.h"

enum {
    MOST_OFFERS = 3, /* Timed for one probe. */
    MOST_ROUNDS = 101,
    ACTIVATION_BYTES = 16 << 20 /* For the buffers of one probe. */
};

/* Fractions of the budget, by which each part ends. */
static const double building_share = 0.55, timing_share = 0.95;

/* The search would never choose an offer so much dearer than another. */
static const double hopeless = 2.5;

typedef struct sample {
    int family, probe, turn;
    go_kernel kernel;
    go_cpu_work work;
    const go_body *body;
    const go_body_launch *launch;
    const go_executable *executable;
    double ns[MOST_ROUNDS];
} sample;

typedef struct prober {
    go_rig *rig;
    go_weights *weights;
    char *activations;
    GO_VEC(sample) samples;
    int n_rounds;
} prober;

static size_t model_bytes(const prober *p)
{
    return 4 * (size_t)p->rig->flood_bytes;
}

static void take(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work)
{
    prober *p = query->request->user;
    GO_PUSH(p->rig->arena, &p->samples, (sample){ .kernel = *kernel, .work = *work });
}

static int by_price(const void *a, const void *b)
{
    const double x = ((const sample *)a)->kernel.price.cost_ns;
    const double y = ((const sample *)b)->kernel.price.cost_ns;
    return (x > y) - (x < y);
}

/* Lays the activations side by side, as an arena has them. Returns false if they do not fit. */
static bool place_activations(const prober *p, go_body *body)
{
    int64_t offset = 0;
    for (int i = 0; i < body->plan.buffers.count; i++) {
        const go_buffer *buffer = &body->plan.buffers.at[i];
        if (buffer->kind == GO_BUFFER_CONSTANT)
            continue;
        body->data.at[i].data = p->activations + offset;
        offset += go_round_up((int64_t)buffer->size_bytes, GO_CACHE_LINE_BYTES);
        if (offset > ACTIVATION_BYTES)
            return false;
    }
    return body->plan.weight_bytes <= (size_t)p->rig->flood_bytes / 2;
}

/* Returns whether the family has such a probe. */
static bool add_probe(prober *p, int family, int index)
{
    go_rig *rig = p->rig;
    const go_cpu_family *maker = go_cpu_families[family];
    go_body *body = go_body_new(rig->arena);
    /* Weights are known by their address, and no two probes may share any. */
    body->common_data = rig->flood + (size_t)p->samples.count * GO_MAX_LANES;
    if (!maker->probe || !maker->probe(body, index))
        return false;
    if (!place_activations(p, body))
        return true;

    const int first = p->samples.count;
    int n_offered = 0;
    const go_request request = { &rig->target, .weight_bytes = model_bytes(p), .user = p };
    maker->offer(&(go_cpu_query){ &request, rig->machine, family, &n_offered, take },
                 &body->kernel);
    if (!n_offered)
        return true;
    sample *offers = &p->samples.at[first];
    qsort(offers, (size_t)n_offered, sizeof *offers, by_price);
    p->samples.count = first;
    for (int i = 0; i < go_min(n_offered, MOST_OFFERS); i++, p->samples.count++) {
        sample *s = &offers[i];
        if (s->kernel.price.cost_ns > hopeless * offers->kernel.price.cost_ns)
            break;
        s->family = family;
        s->probe = index;
        s->turn = i;
        s->body = body;
        s->launch = go_body_launch_new(rig->arena, body, &s->kernel);
        s->executable = go_cpu_compile(rig->arena, &rig->target, &s->launch->plan, p->weights);
    }
    return true;
}

static void add_probes(prober *p, int most)
{
    bool more = true;
    for (int index = 0; index < most && more; index++) {
        more = false;
        for (int family = 0; family < go_cpu_n_families; family++)
            more |= add_probe(p, family, index);
        more &= go_rig_has_time(p->rig, building_share);
    }
}

/* The result's memory held something else a moment ago, and the inputs were written last. */
static void write_activations(const go_rig *rig, const go_body *body)
{
    for (int i = body->plan.buffers.count; i-- > 0;) {
        const go_buffer *buffer = &body->plan.buffers.at[i];
        if (buffer->kind != GO_BUFFER_CONSTANT)
            go_rig_sweep(rig, body->data.at[i].data, (int64_t)buffer->size_bytes, 0);
    }
}

/* Offers for one probe share weights, so they run in different turns. */
static void time_round(prober *p)
{
    const go_rig *rig = p->rig;
    for (int turn = 0; turn < MOST_OFFERS; turn++) {
        go_rig_sweep(rig, rig->flood, rig->flood_bytes, 1);
        for (int i = 0; i < p->samples.count; i++) {
            sample *s = &p->samples.at[i];
            if (s->turn != turn)
                continue;
            write_activations(rig, s->body);
            go_cpu_run_steps(rig->runner, s->executable, s->launch->inputs, s->launch->outputs, 0,
                             1, &s->ns[p->n_rounds]);
        }
    }
    p->n_rounds++;
}

static double predict(const void *user, int index)
{
    const prober *p = user;
    return go_cpu_price(p->rig->machine, &p->samples.at[index].work, model_bytes(p)).cost_ns;
}

static double fit_machine(const prober *p, const double *measured)
{
    go_cpu_machine *machine = p->rig->machine;
    go_coefficient coefficients[GO_N_TERMS + 5] = {
        [GO_N_TERMS] = { &machine->exposed_weights, 0.7, 1 },
        { &machine->exposed_activations, 0.7, 1 },
        { &machine->launch_ns, 1, INFINITY },
        { &machine->barrier_ns, 0.5, INFINITY },
        { &machine->write_cost, 0.5, INFINITY },
    };
    for (int i = 0; i < GO_N_TERMS; i++)
        coefficients[i] = (go_coefficient){ &machine->term_ns[i], 0.4, INFINITY };
    return go_fit_coefficients(
        &(go_fit){ coefficients, GO_COUNT(coefficients), p->samples.count, measured, predict, p });
}

static void log_samples(const prober *p, const double *measured)
{
    for (int i = 0; i < p->samples.count; i++) {
        const sample *s = &p->samples.at[i];
        go_log("probe %d.%-2d %-28s predicted %8.1f us, measured %8.1f us, %+4.0f%%", s->family,
               s->probe, go_kernel_algorithm(&s->kernel).str, predict(p, i) / 1e3,
               measured[i] / 1e3, 100 * (predict(p, i) / measured[i] - 1));
    }
}

go_probe_summary go_rig_fit_probes(go_rig *rig, int most)
{
    prober p = { rig, rig->target.backend->new_weights(rig->arena, &rig->target),
                 (char *)go_rig_memory(rig, ACTIVATION_BYTES) };
    add_probes(&p, most);
    time_round(&p);
    if (go_rig_has_time(rig, timing_share))
        p.n_rounds = 0; /* The first round paid for fresh pages. */
    while (!p.n_rounds || (p.n_rounds < MOST_ROUNDS && go_rig_has_time(rig, timing_share)))
        time_round(&p);

    double *measured = GO_NEW(rig->arena, double, p.samples.count);
    double *spreads = GO_NEW(rig->arena, double, p.samples.count);
    for (int i = 0; i < p.samples.count; i++) {
        double *ns = p.samples.at[i].ns;
        const double fast_ns = fmax(go_quantile(ns, p.n_rounds, 0.25), 1);
        spreads[i] = go_quantile(ns, p.n_rounds, 0.75) / fast_ns - 1;
        /* The median, unless that has been disturbed too. */
        measured[i] = fmin(fmax(go_quantile(ns, p.n_rounds, 0.5), 1), 1.1 * fast_ns);
    }
    const go_probe_summary summary = { fit_machine(&p, measured),
                                       go_quantile(spreads, p.samples.count, 0.5) };
    if (getenv("GRAPHOPT_LOG_PROBES"))
        log_samples(&p, measured);
    return summary;
}
