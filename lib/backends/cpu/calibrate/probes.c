/* Each family's probes as trials. They reach the terms that networks seldom do. */
#include <stdlib.h>

#include "backends/cpu/calibrate/rig.h"

enum { MOST_OFFERS = 3 }; /* Timed for one probe. */

static const double ends_by = 0.35; /* Of the budget. */

/* The search would never choose an offer so much dearer than another. */
static const double hopeless = 2.5;

typedef struct offer {
    go_kernel kernel;
    go_cpu_work work;
} offer;

typedef struct prober {
    go_rig *rig;
    go_weights *weights[MOST_OFFERS]; /* Or one offer would warm the next one's. */
    GO_VEC(offer) offers;
} prober;

static void take(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work)
{
    prober *p = query->request->user;
    GO_PUSH(p->rig->arena, &p->offers, (offer){ *kernel, *work });
}

static int by_price(const void *a, const void *b)
{
    const double x = ((const offer *)a)->kernel.price.cost_ns;
    const double y = ((const offer *)b)->kernel.price.cost_ns;
    return (x > y) - (x < y);
}

/* Lays the activations side by side, as an arena has them. Returns false if they do not fit. */
static bool place_activations(const go_rig *rig, go_body *body)
{
    int64_t offset = 0;
    for (int i = 0; i < body->plan.buffers.count; i++) {
        const go_buffer *buffer = &body->plan.buffers.at[i];
        if (buffer->kind == GO_BUFFER_CONSTANT)
            continue;
        body->data.at[i].data = rig->activations + offset;
        offset += go_round_up((int64_t)buffer->size_bytes, GO_CACHE_LINE_BYTES);
        if (offset > GO_RIG_ACTIVATION_BYTES)
            return false;
    }
    return body->plan.weight_bytes <= (size_t)rig->flood_bytes / 2;
}

static void add_trial(go_rig *rig, const char *name, const go_body *body, const offer *o,
                      go_weights *weights)
{
    const go_body_launch *launch = go_body_launch_new(rig->arena, body, &o->kernel);
    const go_trial trial = { name,
                             &launch->plan,
                             GO_COPY(rig->arena, &o->work, 1),
                             go_cpu_compile(rig->arena, &rig->target, &launch->plan, weights),
                             launch->inputs,
                             launch->outputs,
                             body };
    GO_PUSH(rig->arena, &rig->trials, trial);
    rig->round_ns += o->kernel.price.cost_ns;
}

/* Returns whether the family has such a probe. */
static bool add_probe(prober *p, int family, int index)
{
    go_rig *rig = p->rig;
    const go_cpu_family *maker = go_cpu_families[family];
    go_body *body = go_body_new(rig->arena);
    /* Weights are known by their address, and no two probes may share any. */
    body->common_data = rig->flood + (size_t)rig->trials.count * GO_MAX_LANES;
    if (!maker->probe || !maker->probe(body, index))
        return false;
    if (!place_activations(rig, body))
        return true;

    int n_offered = 0;
    p->offers.count = 0;
    const go_request request = { &rig->target, .weight_bytes = go_rig_cold_bytes(rig), .user = p };
    go_cpu_machine machine = *rig->machine;
    machine.rounds_to = go_cpu_has_bf16(machine.features) ? body->rounds_to : GO_NO_DTYPE;
    maker->offer(&(go_cpu_query){ &request, &machine, family, &n_offered, take }, &body->kernel);
    if (!n_offered)
        return true;
    const offer *offers = p->offers.at;
    qsort(p->offers.at, (size_t)n_offered, sizeof *offers, by_price);
    const char *name = go_format(rig->arena, "probe-%d.%d", family, index);
    for (int i = 0; i < go_min(n_offered, MOST_OFFERS); i++)
        if (offers[i].kernel.price.cost_ns <= hopeless * offers->kernel.price.cost_ns)
            add_trial(rig, name, body, &offers[i], p->weights[i]);
    return true;
}

void go_rig_add_probes(go_rig *rig, int most)
{
    prober p = { rig };
    for (int i = 0; i < MOST_OFFERS; i++)
        p.weights[i] = rig->target.backend->new_weights(rig->arena, &rig->target);
    bool more = true;
    for (int index = 0; index < most && more; index++) {
        more = false;
        for (int family = 0; family < go_cpu_n_families; family++)
            more |= add_probe(&p, family, index);
        go_rig_gauge_adders(rig);
        more &= go_rig_has_time(rig, ends_by);
    }
}
