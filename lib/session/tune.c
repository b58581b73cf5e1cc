#include "session/tune.h"

#include <math.h>

#include "base/clock.h"
#include "cost/fit.h"
#include "session/timings.h"

enum { MOST_ROUNDS = 6, LEAST_RUNS = 3, MOST_RUNS = 200, MOST_RACERS = 3 };
static const double time_for_a_plan_ns = 2e8;

/* A plan this short may keep its weights in cache, so it runs once more before each timed run. */
static const double short_plan_ns = 3e7;

/* A kernel that has not been timed is taken to cost this much of its prediction: little while
 * rivals are sought, and much when the choice is made. */
static const double hope = 0.75, doubt = 1.25;
static const double clear_win = 0.99; /* A smaller gain is noise. */

typedef struct tuner {
    go_arena *scratch;
    const go_target *target;
    go_timings *timings;
    const go_plan *first; /* The untuned plan, which every other is timed beside. */
    double scale;         /* Measured time over predicted, in the first plan. */
    double trust;
    /* Made when something is first timed. */
    const go_executable *first_executable;
    go_runner *runner;
    const void **inputs;
    void **outputs;
} tuner;

static void get_ready(tuner *t)
{
    const go_backend *backend = t->target->backend;
    const go_plan *plan = t->first;
    t->runner = backend->new_runner(t->scratch, t->target, NULL);
    const go_tensor *feeds = go_generate_feeds(t->scratch, plan->inputs.at, plan->inputs.count);
    t->inputs = GO_NEW(t->scratch, const void *, plan->inputs.count);
    t->outputs = GO_NEW(t->scratch, void *, plan->outputs.count);
    for (int i = 0; i < plan->inputs.count; i++)
        t->inputs[i] = feeds[i].data;
    for (int i = 0; i < plan->outputs.count; i++)
        t->outputs[i] = go_tensor_new(t->scratch, &plan->outputs.at[i]).data;
    t->first_executable =
        backend->compile(t->scratch, t->target, plan, backend->new_weights(t->scratch, t->target));
}

/* A rival's weights die with `arena`, or every packing that was ever tried would pile up. */
static const go_executable *compile(tuner *t, go_arena *arena, const go_plan *plan)
{
    const go_backend *backend = t->target->backend;
    if (!t->runner)
        get_ready(t);
    return plan == t->first
               ? t->first_executable
               : backend->compile(arena, t->target, plan, backend->new_weights(arena, t->target));
}

static double run(const tuner *t, const go_plan *plan, const go_executable *executable,
                  double *step_ns)
{
    double start_ns = 0;
    for (int runs = t->first->predicted_ns < short_plan_ns ? 2 : 1; runs; runs--) {
        start_ns = go_now_ns();
        t->target->backend->run(t->runner, executable, t->inputs, t->outputs, 0, plan->steps.count,
                                step_ns);
    }
    return fmax(go_now_ns() - start_ns, 1);
}

static bool wants_more(int runs, double spent_ns)
{
    return runs < LEAST_RUNS || (runs < MOST_RUNS && spent_ns < time_for_a_plan_ns);
}

static double known_ns(const tuner *t, const go_kernel *kernel)
{
    return go_timings_get(t->timings, go_kernel_fingerprint(kernel));
}

static double known_plan_ns(const tuner *t, const go_plan *plan)
{
    double sum_ns = 0;
    for (int i = 0; i < plan->steps.count; i++)
        sum_ns += known_ns(t, &plan->steps.at[i].kernel);
    return sum_ns;
}

/* Each step's least time so far, as other work only ever adds time. */
typedef struct stopwatch {
    const go_plan *plan;
    const go_executable *executable;
    double *step_ns, *least_ns;
} stopwatch;

static stopwatch stopwatch_for(tuner *t, go_arena *arena, const go_plan *plan)
{
    const stopwatch s = { plan, compile(t, arena, plan), GO_NEW(arena, double, plan->steps.count),
                          GO_NEW(arena, double, plan->steps.count) };
    for (int i = 0; i < plan->steps.count; i++)
        s.least_ns[i] = INFINITY;
    return s;
}

/* Runs the plan, and returns the sum of the least times. */
static double lap(const tuner *t, const stopwatch *s)
{
    double sum_ns = 0;
    run(t, s->plan, s->executable, s->step_ns);
    for (int i = 0; i < s->plan->steps.count; i++) {
        s->least_ns[i] = fmin(s->least_ns[i], s->step_ns[i]);
        sum_ns += s->least_ns[i];
    }
    return fmax(sum_ns, 1);
}

/* Times each new kernel in its place, where the caches are as a run leaves them. A machine's pace
 * changes from one second to the next, so a rival takes turns with the first plan, and its times
 * are scaled to the pace that that plan's were taken at. Returns false if no kernel was new. */
static bool time_kernels(tuner *t, const go_plan *plan)
{
    go_arena *arena = go_arena_new();
    go_ints fresh = { 0 };
    go_table counts = { 0 };
    for (int i = 0; i < plan->steps.count; i++)
        if (known_ns(t, &plan->steps.at[i].kernel) < 0)
            GO_PUSH(arena, &fresh, i);
    if (fresh.count) {
        const stopwatch own = stopwatch_for(t, arena, plan);
        const stopwatch yardstick = stopwatch_for(t, arena, t->first);
        double pace = 1, spent_ns = 0;
        for (int runs = 0; wants_more(runs, spent_ns); runs++) {
            spent_ns += lap(t, &own);
            if (plan != t->first)
                pace = known_plan_ns(t, t->first) / lap(t, &yardstick);
        }
        /* A kernel that occurs several times gets the mean, which is what a run pays. */
        for (int i = 0; i < fresh.count; i++) {
            const uint64_t kernel = go_kernel_fingerprint(&plan->steps.at[fresh.at[i]].kernel);
            int *seen = go_table_at(arena, &counts, &kernel, sizeof kernel);
            const double mean_ns = ++*seen ? go_timings_get(t->timings, kernel) : 0;
            const double time_ns = pace * own.least_ns[fresh.at[i]];
            go_timings_set(t->timings, kernel, mean_ns + (time_ns - mean_ns) / (*seen + 1));
        }
    }
    go_arena_free(arena);
    return fresh.count > 0;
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
    t->scale = known_plan_ns(t, planned->plan) / fmax(planned->plan->predicted_ns, 1);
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

/* Runs the plans in turn, and judges each by its usual ratio to the first in the same turn. */
static void race(tuner *t, go_plan *const *plans, int count)
{
    go_arena *arena = go_arena_new();
    const go_executable *executables[MOST_RACERS];
    for (int i = 0; i < count; i++)
        executables[i] = compile(t, arena, plans[i]);
    double ratios[MOST_RACERS][2 * MOST_RUNS], first_ns = 0, spent_ns = 0;
    int runs = 0;
    for (; wants_more(runs / 2, spent_ns / (2 * count)); runs++)
        for (int i = 0; i < count; i++) {
            const double time_ns = run(t, plans[i], executables[i], NULL);
            first_ns = i ? first_ns : time_ns;
            ratios[i][runs] = time_ns / first_ns;
            spent_ns += time_ns;
        }
    for (int i = 0; i < count; i++)
        go_timings_set(t->timings, go_plan_fingerprint(plans[i]),
                       known_plan_ns(t, t->first) * go_quantile(ratios[i], runs, 0.5));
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
    tuner t = { go_arena_new(), target, .first = planned->plan };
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
    go_arena_free(t.scratch);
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
