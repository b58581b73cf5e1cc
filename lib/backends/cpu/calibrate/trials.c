/* Timing the trials in rounds, and fitting the machine's coefficients to those times.
 *
 * In a model a kernel runs once, on activations that were just written and weights that were last
 * read a whole run ago. So the trials take turns, and the caches are flooded between rounds. */
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/calibrate/disturbance.h"
#include "backends/cpu/calibrate/rig.h"
#include "base/clock.h"
#include "cost/fit.h"

enum { MOST_ROUNDS = 60 };

/* Of the budget. A spell of shared cores is given some time to pass. */
static const double ends_by = 0.95, overtime_ends_by = 1.5;

/* A run is disturbed if its caller had less of a core than this. */
static const double least_share_of_core = 0.9;

/* Of the rounds, by their pace: those that the machine is priced for. */
static const double better_share = 0.4;

/* The steps of one network share their luck, so each has less weight in the fit than a probe,
 * unless it is as long as this. */
static const double long_step_ns = 2e6;

typedef struct sample {
    const go_trial *trial;
    int step;
} sample;

typedef struct fitting {
    const go_rig *rig;
    GO_VEC(sample) samples;
    GO_VEC(double) measured, weights, spreads;
} fitting;

/* The result's memory held something else a moment ago, and the inputs were written last. They are
 * noise again, since what other probes left there would not pass the fast algorithms' guard. */
static void write_activations(const go_rig *rig, const go_body *body)
{
    for (int i = body->plan.buffers.count; i-- > 0;)
        if (body->plan.buffers.at[i].kind != GO_BUFFER_CONSTANT)
            go_rig_fill(rig, &body->data.at[i]);
}

/* Returns whether the run was undisturbed. Its times then follow those that the trial has kept. */
static bool run_trial(const go_rig *rig, go_trial *t)
{
    const int count = t->plan->steps.count;
    GO_RESERVE(rig->arena, &t->step_ns, t->step_ns.count + count);
    if (t->body)
        write_activations(rig, t->body);
    const bool started_well = go_rig_has_all_threads(rig);
    const double start_used_ns = go_rig_thread_ns(), start_ns = go_now_ns();
    go_cpu_run_steps(rig->runner, t->executable, t->inputs, t->outputs, 0, count,
                     t->step_ns.at + t->step_ns.count);
    const double wall_ns = go_now_ns() - start_ns, used_ns = go_rig_thread_ns() - start_used_ns;
    /* Some sandboxes count a thread's time in whole ticks, and so give none to a short run. */
    const bool kept_core = used_ns <= 0 || used_ns >= least_share_of_core * wall_ns;
    return started_well && kept_core && go_rig_has_all_threads(rig);
}

typedef struct tally {
    int runs, clean_runs;
    int rounds;
    double adders[MOST_ROUNDS + 1];
} tally;

/* Whether the cores' other hardware threads were in use for most of the rounds. */
static bool was_shared(const go_rig *rig, tally all)
{
    return go_quantile(all.adders, all.rounds, 0.4) > 1.12 * go_rig_best_adders(rig);
}

/* The first round pays for fresh pages. */
static tally run_rounds(go_rig *rig)
{
    tally all = { 0 };
    for (int round = 0; round <= MOST_ROUNDS; round++) {
        all.adders[all.rounds++] = go_rig_gauge_adders(rig);
        go_rig_flood(rig);
        for (go_trial *t = rig->trials.at; t < rig->trials.at + rig->trials.count; t++) {
            if (!go_rig_has_time(rig, ends_by) &&
                !(go_rig_has_time(rig, overtime_ends_by) && was_shared(rig, all)))
                return all;
            const bool kept = run_trial(rig, t) && round;
            if (kept) {
                t->step_ns.count += t->plan->steps.count;
                GO_PUSH(rig->arena, &t->rounds, round);
            }
            all.clean_runs += kept;
            all.runs += round > 0;
        }
    }
    return all;
}

static double run_ns(const go_trial *t, int run)
{
    double sum_ns = 0;
    for (int step = 0; step < t->plan->steps.count; step++)
        sum_ns += t->step_ns.at[run * t->plan->steps.count + step];
    return sum_ns;
}

/* What each round's runs took, over what the same trials usually take. */
static void find_paces(const go_rig *rig, double pace[MOST_ROUNDS + 1])
{
    double usual_ns[MOST_ROUNDS + 1] = { 0 }, took_ns[MOST_ROUNDS + 1] = { 0 }, ns[MOST_ROUNDS];
    for (const go_trial *t = rig->trials.at; t < rig->trials.at + rig->trials.count; t++) {
        for (int run = 0; run < t->rounds.count; run++)
            took_ns[t->rounds.at[run]] += ns[run] = run_ns(t, run);
        const double median_ns = t->rounds.count ? go_quantile(ns, t->rounds.count, 0.5) : 0;
        for (int run = 0; run < t->rounds.count; run++)
            usual_ns[t->rounds.at[run]] += median_ns;
    }
    for (int round = 0; round <= MOST_ROUNDS; round++)
        pace[round] = took_ns[round] / fmax(usual_ns[round], 1);
}

/* A step's time is its median in the better rounds. Its own fastest runs would not do: on shared
 * cores they fall in lulls that no whole model fits in. But where most runs were disturbed, so may
 * the rest have been, unseen, and only the fastest is trusted. */
static void add_samples(fitting *f, const go_trial *t, const double *pace, bool busy)
{
    go_arena *arena = f->rig->arena;
    const int count = t->plan->steps.count, runs = t->rounds.count;
    if (runs < (busy ? 3 : 1))
        return;
    double all[MOST_ROUNDS], better[MOST_ROUNDS];
    for (int run = 0; run < runs; run++)
        all[run] = pace[t->rounds.at[run]];
    const double most_pace = go_quantile(all, runs, better_share);
    for (int step = 0; step < count; step++) {
        if (!t->work[step].n_tasks && !t->body)
            continue;
        int n_better = 0;
        for (int run = 0; run < runs; run++) {
            all[run] = fmax(t->step_ns.at[run * count + step], 1);
            if (pace[t->rounds.at[run]] <= most_pace)
                better[n_better++] = all[run];
        }
        const double usual_ns =
            busy ? go_quantile(all, runs, 0) : go_quantile(better, n_better, 0.5);
        GO_PUSH(arena, &f->samples, (sample){ t, step });
        GO_PUSH(arena, &f->measured, usual_ns);
        GO_PUSH(arena, &f->weights, t->body ? 1 : fmin(sqrt(usual_ns / long_step_ns), 2));
        GO_PUSH(arena, &f->spreads,
                go_quantile(all, runs, 0.75) / go_quantile(all, runs, 0.25) - 1);
    }
}

static double predict(const void *user, int index)
{
    const fitting *f = user;
    const sample *s = &f->samples.at[index];
    const size_t own_bytes = s->trial->model_bytes;
    return go_cpu_price(f->rig->machine, &s->trial->work[s->step],
                        own_bytes ? own_bytes : go_rig_cold_bytes(f->rig))
        .cost_ns;
}

static double fit_machine(const fitting *f)
{
    go_cpu_machine *machine = f->rig->machine;
    const go_coefficient others[] = {
        { &machine->exposed_weights, 0.7, 1 },
        { &machine->exposed_activations, 0.7, 1 },
        { &machine->exposed_streams, 0.7, 1 },
        { &machine->reread_cost, 0.2, INFINITY },
        { &machine->hidden_cost, 0.3, INFINITY },
        { &machine->cache_bytes[GO_L3], 0.4, INFINITY },
        { &machine->launch_ns, 0.5, INFINITY },
        { &machine->barrier_ns, 0.5, INFINITY },
        { &machine->straggling, 0.7, 0.5 },
        { &machine->write_cost, 0.5, INFINITY },
        { &machine->bytes_per_ns[GO_L2], 0.3, INFINITY },
        { &machine->bytes_per_ns[GO_L3], 0.3, INFINITY },
        { &machine->bytes_per_ns[GO_DRAM], 0.2, INFINITY },
    };
    go_coefficient all[GO_N_TERMS + GO_COUNT(others)];
    for (int i = 0; i < GO_COUNT(all); i++)
        all[i] = i < GO_N_TERMS ? (go_coefficient){ &machine->term_ns[i], 0.4, INFINITY }
                                : others[i - GO_N_TERMS];
    return go_fit_coefficients(&(go_fit){ all, GO_COUNT(all), f->samples.count, f->measured.at,
                                          f->weights.at, predict, f });
}

static void log_samples(const fitting *f)
{
    for (int i = 0; i < f->samples.count; i++) {
        const sample *s = &f->samples.at[i];
        const double predicted_ns = predict(f, i), measured_ns = f->measured.at[i];
        go_log("%-24s %s %3d %-32s predicted %8.1f us, measured %8.1f us, %+4.0f%%", s->trial->name,
               s->trial->model_bytes ? "warm" : "cold", s->step,
               go_kernel_algorithm(&s->trial->plan->steps.at[s->step].kernel).str,
               predicted_ns / 1e3, measured_ns / 1e3, 100 * (predicted_ns / measured_ns - 1));
    }
}

go_trial_summary go_rig_run_trials(go_rig *rig)
{
    go_disturbance seen = { .setup_ns = go_now_ns() - rig->start_ns,
                            .setup_used_ns = go_rig_thread_ns() - rig->start_used_ns };
    const tally all = run_rounds(rig);
    seen.runs = all.runs;
    seen.clean_runs = all.clean_runs;
    seen.shared = was_shared(rig, all);
    fitting f = { rig };
    double pace[MOST_ROUNDS + 1];
    find_paces(rig, pace);
    for (int i = 0; i < rig->trials.count; i++)
        add_samples(&f, &rig->trials.at[i], pace, go_most_runs_were_disturbed(&seen));
    const double fit_error = fit_machine(&f);
    /* Paired products gain nothing while cores are shared, and lose little. Such a spell may pass,
     * so it must not keep them out of every later plan. One that has outlasted a full calibration
     * is half believed. */
    double *term_ns = rig->machine->term_ns;
    const double alone = go_rig_paired_ratio(rig);
    if (seen.shared && alone < 1)
        term_ns[GO_TERM_PAIRED] =
            fmin(term_ns[GO_TERM_PAIRED], (rig->full ? sqrt(alone) : alone) * term_ns[GO_TERM_FMA]);
    if (getenv("GRAPHOPT_LOG_PROBES"))
        log_samples(&f);
    seen.spread = f.spreads.count ? go_quantile(f.spreads.at, f.spreads.count, 0.5) : INFINITY;
    return (go_trial_summary){ fit_error, go_machine_was_busy(&seen) };
}
