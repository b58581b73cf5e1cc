#include "session/tune.h"

#include <math.h>

#include "base/clock.h"
#include "session/timings.h"

enum { MOST_ROUNDS = 6, LEAST_RUNS = 3, MOST_RUNS = 200, MOST_RACERS = 3 };
static const double time_for_a_plan_ns = 2e8;

/* A kernel that has not been timed is taken to cost this much of its prediction: little while
 * rivals are sought, and much when the choice is made. */
static const double hope = 0.75, doubt = 1.25;
static const double clear_win = 0.99; /* A smaller gain is noise. */

typedef struct tuner {
    go_arena *scratch;
    const go_target *target;
    go_timings *timings;
    double scale; /* Measured time over predicted, in the first plan. */
    double trust;
    /* Made when something is first timed. */
    go_weights *weights;
    go_runner *runner;
    const void **inputs;
    void **outputs;
} tuner;

static go_executable *compile(tuner *t, go_arena *arena, const go_plan *plan)
{
    const go_backend *backend = t->target->backend;
    if (!t->runner) {
        t->weights = backend->new_weights(t->scratch, t->target);
        t->runner = backend->new_runner(t->scratch, t->target, NULL);
        const go_tensor *feeds = go_generate_feeds(t->scratch, plan->inputs.at, plan->inputs.count);
        t->inputs = GO_NEW(t->scratch, const void *, plan->inputs.count);
        t->outputs = GO_NEW(t->scratch, void *, plan->outputs.count);
        for (int i = 0; i < plan->inputs.count; i++)
            t->inputs[i] = feeds[i].data;
        for (int i = 0; i < plan->outputs.count; i++)
            t->outputs[i] = go_tensor_new(t->scratch, &plan->outputs.at[i]).data;
    }
    return backend->compile(arena, t->target, plan, t->weights);
}

static double run(const tuner *t, const go_plan *plan, const go_executable *executable,
                  double *step_ns)
{
    const double start_ns = go_now_ns();
    t->target->backend->run(t->runner, executable, t->inputs, t->outputs, 0, plan->steps.count,
                            step_ns);
    return go_now_ns() - start_ns;
}

static bool wants_more(int runs, double spent_ns)
{
    return runs < LEAST_RUNS || (runs < MOST_RUNS && spent_ns < time_for_a_plan_ns);
}

static double known_ns(const tuner *t, const go_kernel *kernel)
{
    return go_timings_get(t->timings, go_kernel_fingerprint(kernel));
}

/* Times each kernel in its place, where the caches are as a run leaves them. Other work only ever
 * adds time, so the least of several runs counts. Returns false if all were known already. */
static bool time_kernels(tuner *t, const go_plan *plan)
{
    const int count = plan->steps.count;
    bool anything_new = false;
    for (int i = 0; i < count; i++)
        anything_new |= known_ns(t, &plan->steps.at[i].kernel) < 0;
    if (!anything_new)
        return false;
    go_arena *arena = go_arena_new();
    const go_executable *executable = compile(t, arena, plan);
    double *step_ns = GO_NEW(arena, double, count), spent_ns = 0;
    run(t, plan, executable, NULL);
    for (int runs = 0; wants_more(runs, spent_ns); runs++) {
        spent_ns += run(t, plan, executable, step_ns);
        for (int i = 0; i < count; i++) {
            const go_kernel *kernel = &plan->steps.at[i].kernel;
            if (known_ns(t, kernel) < 0 || step_ns[i] < known_ns(t, kernel))
                go_timings_set(t->timings, go_kernel_fingerprint(kernel), step_ns[i]);
        }
    }
    go_arena_free(arena);
    return true;
}

static double price(void *user, const go_kernel *kernel)
{
    const tuner *t = user;
    const double measured_ns = known_ns(t, kernel);
    return measured_ns >= 0 ? measured_ns : kernel->price.cost_ns * t->scale * t->trust;
}

static void time_rivals(tuner *t, const go_planned *planned)
{
    time_kernels(t, planned->plan);
    double measured_ns = 0;
    for (int i = 0; i < planned->plan->steps.count; i++)
        measured_ns += known_ns(t, &planned->plan->steps.at[i].kernel);
    t->scale = measured_ns / fmax(planned->plan->predicted_ns, 1);
    t->trust = hope;
    bool more = true;
    for (int round = 0; more && round < MOST_ROUNDS; round++) {
        go_progress("tuning", (double)round / MOST_ROUNDS);
        go_arena *arena = go_arena_new();
        const go_plan *rival = go_search_plan_at(arena, planned->search, price, t);
        more = rival && time_kernels(t, rival);
        go_arena_free(arena);
    }
}

/* Runs the plans in turn, so that the machine's drift falls on all alike. */
static void race(tuner *t, go_plan *const *plans, int count)
{
    go_arena *arena = go_arena_new();
    const go_executable *executables[MOST_RACERS];
    double best_ns[MOST_RACERS], spent_ns = 0;
    for (int i = 0; i < count; i++) {
        executables[i] = compile(t, arena, plans[i]);
        best_ns[i] = run(t, plans[i], executables[i], NULL);
    }
    for (int runs = 0; wants_more(runs / 2, spent_ns / (2 * count)); runs++)
        for (int i = 0; i < count; i++) {
            const double time_ns = run(t, plans[i], executables[i], NULL);
            best_ns[i] = fmin(best_ns[i], time_ns);
            spent_ns += time_ns;
        }
    for (int i = 0; i < count; i++)
        go_timings_set(t->timings, go_plan_fingerprint(plans[i]), best_ns[i]);
    go_arena_free(arena);
}

/* The first wins a tie. */
static go_plan *fastest(tuner *t, go_plan *const *plans, int count)
{
    bool known = true;
    for (int i = 0; i < count; i++)
        known &= go_timings_get(t->timings, go_plan_fingerprint(plans[i])) >= 0;
    if (!known && count > 1)
        race(t, plans, count);
    go_plan *best = plans[0];
    for (int i = 1; i < count; i++)
        if (go_timings_get(t->timings, go_plan_fingerprint(plans[i])) <
            clear_win * go_timings_get(t->timings, go_plan_fingerprint(best)))
            best = plans[i];
    return best;
}

static go_plan *plain_plan(tuner *t, go_arena *arena, const go_planned *planned,
                           const go_engine_options *options)
{
    go_search_options plain = options->search;
    plain.plain = true;
    return go_search_plan(arena, go_search_run(t->scratch, planned->graph, t->target, &plain));
}

static go_plan *tune(go_arena *arena, const go_planned *planned, const go_target *target,
                     const go_engine_options *options)
{
    tuner t = { go_arena_new(), target };
    t.timings = go_timings_open(t.scratch, target, options->cache_folder);
    const uint64_t key = go_plan_fingerprint(planned->plan);
    time_rivals(&t, planned);
    t.trust = doubt;
    go_plan *plans[MOST_RACERS] = { planned->plan };
    int count = 1;
    plans[count] = go_search_plan_at(arena, planned->search, price, &t);
    count += plans[count] && go_plan_fingerprint(plans[count]) != key;
    if (!options->search.n_forced) {
        plans[count] = plain_plan(&t, arena, planned, options);
        count += go_plan_fingerprint(plans[count]) != key;
    }
    go_plan *best = fastest(&t, plans, count);
    go_timings_save(t.timings);
    return best;
}

go_plan *go_tune(go_arena *arena, const go_planned *planned, const go_target *target,
                 const go_engine_options *options)
{
    go_plan *volatile plan = planned->plan;
    go_frame frame;
    GO_TRY (&frame, NULL)
        plan = tune(arena, planned, target, options);
    const graphopt_status status = go_leave(&frame);
    if (status == GRAPHOPT_ERR_INVALID)
        go_log("not tuned, as it cannot run on generated inputs: %s", go_last_error());
    else if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
    return plan;
}
