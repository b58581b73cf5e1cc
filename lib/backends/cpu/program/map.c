/* Map and row stages: a program alone, with its domain cut into tiles for the threads. */
#include "backends/cpu/program/lower.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/runtime/threads.h"

enum {
    PARAM_TASKS,
    LEAST_PART_ROWS = 24,
    SHORT_ROW = 64,  /* Columns below which rows cost more to start than to run. */
    MOST_FOLD = 1024 /* A longer run of a row's elements is better reduced across. */
};

/* The domain as bands of rows, each cut into strips of columns; a task takes some of each. */
typedef struct tiling {
    go_cpu_sides sides;
    int64_t n_columns;
    int64_t n_bands, band_rows, n_strips, strip_columns;
} tiling;

typedef struct map_launch {
    const go_cpu_program *program;
    tiling tiling;
    int64_t n_down, n_across; /* Tasks. */
    /* Above 1, each band is cut into parts instead, and the tasks run once for each pass. */
    int64_t n_parts, n_storing_parts;
    int n_reductions, pass;
} map_launch;

static uint32_t axes_from(const go_type *domain, int first)
{
    return first < 0 ? 0 : ((1U << domain->rank) - 1) >> first << first;
}

static int64_t greatest_divisor(int64_t a, int64_t b)
{
    return b ? greatest_divisor(b, a % b) : a;
}

/* A strip is whole groups of `fold` columns, and whole cache lines. */
static tiling tiling_of(const go_stage *stage, go_cpu_sides sides)
{
    const go_type *domain = &stage->domain;
    const int64_t fold = go_cpu_extent(domain, stage->row_axes & sides.column_axes);
    tiling t = { sides, go_cpu_extent(domain, sides.column_axes) };
    t.band_rows = go_cpu_extent(domain, stage->row_axes & ~sides.column_axes);
    t.n_bands = go_cpu_extent(domain, ~(stage->row_axes | sides.column_axes));
    t.strip_columns = go_max(fold / greatest_divisor(fold, GO_MAX_LANES) * GO_MAX_LANES, 1);
    t.n_strips = go_ceil_div(t.n_columns, t.strip_columns);
    return t;
}

/* The last axis; or, where that is short, perhaps the one before it, which suits transposing. */
static int map_sides(const go_stage *stage, go_cpu_sides *sides)
{
    const go_type *domain = &stage->domain;
    const int last = domain->rank - 1;
    sides[0] = (go_cpu_sides){ axes_from(domain, last), GO_ACROSS };
    if (last < 1 || domain->dim[last] >= SHORT_ROW)
        return 1;
    sides[1] = (go_cpu_sides){ 1U << (last - 1), GO_ACROSS };
    return 2;
}

/* Across the row's axes; or down them, with the innermost kept axes, and any inside, as columns. */
static int row_sides(const go_stage *stage, go_cpu_sides *sides)
{
    const go_type *domain = &stage->domain;
    sides[0] = (go_cpu_sides){ stage->row_axes, GO_ACROSS };
    int first = domain->rank;
    while (first > 0 && stage->row_axes >> (first - 1) & 1)
        first--;
    if (go_cpu_extent(domain, axes_from(domain, first)) > MOST_FOLD)
        return 1;
    while (first > 0 && !(stage->row_axes >> (first - 1) & 1))
        first--;
    sides[1] = (go_cpu_sides){ axes_from(domain, first), GO_DOWN };
    return go_cpu_extent(domain, stage->row_axes & ~sides[1].column_axes) > 1 ? 2 : 1;
}

/* The cheapest way to see the stage, and its work. */
static tiling best_tiling(const go_cpu_machine *machine, const go_stage *stage, go_cpu_work *work)
{
    go_cpu_sides sides[2];
    const int n_sides = stage->row_axes ? row_sides(stage, sides) : map_sides(stage, sides);
    int best = 0;
    for (int i = 0; i < n_sides; i++) {
        go_cpu_work other = { 0 };
        go_cpu_count_sided(&other, machine, stage, sides[i], 0, INT64_MAX, INT64_MAX);
        if (i == 0 || go_cpu_arithmetic_ns(machine, &other) < go_cpu_arithmetic_ns(machine, work)) {
            *work = other;
            best = i;
        }
    }
    return tiling_of(stage, sides[best]);
}

/* Threads that share a tall band take rows of it, as the kernels before and after do. With columns,
 * each would fetch most of its data from the others' caches. */
static bool cuts_bands(const tiling *t, int threads)
{
    return t->n_bands < threads && t->n_columns && t->band_rows > 1 &&
           t->band_rows * t->n_bands >= (int64_t)LEAST_PART_ROWS * threads;
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || stage->anchor || go_cpu_is_copy(stage) || !go_cpu_program_fits(stage))
        return;
    go_cpu_work work;
    const tiling t = best_tiling(query->machine, stage, &work);
    const go_algorithm algorithm = { stage->row_axes ? "vector-rows" : "vector-map",
                                     .may_overwrite = true };
    if (cuts_bands(&t, query->machine->threads)) {
        for (int i = 0; i < stage->n_instrs; i++)
            work.n_barriers += go_ops[stage->instr[i].op].kind == GO_REDUCE;
        go_cpu_accept_split(query, body, algorithm, &work, query->machine->threads);
        return;
    }
    /* Strips are narrow, so a task takes several. */
    const int64_t most_across = go_max(t.n_columns / go_max(t.strip_columns, SHORT_ROW), 1);
    go_cpu_accept_split(query, body, algorithm, &work,
                        t.n_bands > most_across ? t.n_bands : t.n_bands * most_across);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    map_launch *launch = GO_NEW(setup->arena, map_launch, 1);
    go_cpu_work work;
    const tiling t = launch->tiling = best_tiling(setup->machine, stage, &work);
    launch->program = go_cpu_sided_program(setup, stage, t.sides, 0);
    const int64_t n_tasks =
        go_cpu_brief_tasks(setup, kernel, kernel->algorithm[0].param[PARAM_TASKS]);
    if (cuts_bands(&t, setup->threads) && n_tasks > t.n_bands && t.n_bands) {
        launch->n_parts = go_min(go_ceil_div(n_tasks, t.n_bands), t.band_rows);
        launch->n_storing_parts =
            go_cpu_moves(&stage->out.access, stage->row_axes & ~t.sides.column_axes)
                ? launch->n_parts
                : 1;
        launch->n_reductions = go_cpu_program_reductions(launch->program);
        const int64_t floats = launch->n_reductions * t.n_bands * launch->n_parts * t.n_columns;
        setup->shared_bytes =
            (size_t)go_max((int64_t)setup->shared_bytes, floats * (int64_t)sizeof(float));
    }
    /* A few bands that do not share out evenly are each cut instead. */
    const bool by_bands = t.n_bands >= 4 * n_tasks || t.n_strips < n_tasks;
    launch->n_down = by_bands ? go_min(t.n_bands, n_tasks) : greatest_divisor(t.n_bands, n_tasks);
    launch->n_across = go_min(t.n_strips, go_ceil_div(n_tasks, go_max(launch->n_down, 1)));
    return launch;
}

static void run_task(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const map_launch *launch = argument;
    const tiling *t = &launch->tiling;
    const int64_t down = index / launch->n_across, across = index % launch->n_across;
    const int64_t row = go_share(t->n_bands, launch->n_down, down) * t->band_rows;
    const int64_t row_end = go_share(t->n_bands, launch->n_down, down + 1) * t->band_rows;
    const int64_t column = go_share(t->n_strips, launch->n_across, across) * t->strip_columns;
    const int64_t column_end = go_min(
        go_share(t->n_strips, launch->n_across, across + 1) * t->strip_columns, t->n_columns);
    const go_cpu_tile tile = { row, row_end - row, column, column_end - column };
    go_cpu_program_run(launch->program, &tile, worker);
}

static int64_t running_parts(const map_launch *launch)
{
    return launch->pass < launch->n_reductions ? launch->n_parts : launch->n_storing_parts;
}

static void run_part(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const map_launch *launch = argument;
    const tiling *t = &launch->tiling;
    const int64_t n_parts = launch->n_parts, n_running = running_parts(launch);
    const int64_t band = index / n_running;
    const go_cpu_part part = { launch->pass, index % n_running, n_parts,
                               (float *)worker->shared +
                                   band * launch->n_reductions * n_parts * t->n_columns };
    const int64_t row = go_share(t->band_rows, n_parts, part.index);
    const go_cpu_tile tile = { band * t->band_rows + row,
                               go_share(t->band_rows, n_parts, part.index + 1) - row, 0,
                               t->n_columns };
    go_cpu_program_run_part(launch->program, &tile, &part, worker);
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const map_launch *launch = prepared;
    if (launch->n_parts <= 1) {
        go_cpu_parallel(caller, launch->n_down * launch->n_across, run_task, launch);
        return;
    }
    for (map_launch now = *launch; now.pass <= now.n_reductions; now.pass++)
        go_cpu_parallel(caller, now.tiling.n_bands * running_parts(&now), run_part, &now);
}

typedef enum recipe { ADD, AFFINE, GELU, SINE, NORM, SOFTMAX, MEAN } recipe;

static int apply(go_body *body, recipe what, int x, const go_type *domain)
{
    const go_type *row = GO_SHAPE(domain->dim[domain->rank - 1]);
    switch (what) {
    case ADD:
        return go_body_op(body, GO_OP_ADD, x,
                          go_body_load(body, go_body_input(body, domain, GO_ROW_MAJOR)));
    case NORM:
        return apply(body, AFFINE, go_body_normalise(body, x), domain);
    case AFFINE:
        x = go_body_op(body, GO_OP_MUL, x, go_body_load(body, go_body_weight(body, row)));
        return go_body_op(body, GO_OP_ADD, x, go_body_load(body, go_body_weight(body, row)));
    case GELU:
        return go_body_gelu(body, x);
    case SOFTMAX:
        return go_body_softmax(body, x);
    default:
        return go_body_unary(body, what == SINE ? GO_OP_SIN : GO_OP_REDUCE_MEAN, x);
    }
}

static bool probe(go_body *body, int index)
{
    static const struct {
        recipe what;
        int64_t rows, columns;
        uint32_t row_axes;
    } probes[] = {
        { ADD, 1, 100000 },    { GELU, 1, 150000 },    { NORM, 200, 640, 2 },
        { AFFINE, 3000, 32 },  { ADD, 1, 1500000 },    { SOFTMAX, 1500, 72, 2 },
        { AFFINE, 900, 400 },  { SINE, 1, 10000 },     { NORM, 600, 240, 1 },
        { MEAN, 60, 1600, 1 }, { MEAN, 2000, 60, 2 },  { SOFTMAX, 400, 900, 2 },
        { GELU, 1, 1000000 },  { NORM, 2500, 112, 2 }, { NORM, 12, 30000, 2 },
        { ADD, 1, 3000 },      { AFFINE, 5000, 224 },  { ADD, 1, 400000 },
    };
    if (index >= GO_COUNT(probes))
        return false;
    const int64_t rows = probes[index].rows, columns = probes[index].columns;
    const uint32_t row_axes = probes[index].row_axes;
    const go_type domain = rows > 1 ? *GO_SHAPE(rows, columns) : *GO_SHAPE(columns);
    go_body_domain(body, &domain, row_axes);
    apply(body, probes[index].what, go_body_load(body, go_body_input(body, &domain, GO_ROW_MAJOR)),
          &domain);
    go_type out = domain;
    if (probes[index].what == MEAN)
        out.dim[row_axes / 2] = 1;
    go_body_store_to(body, go_body_output(body, &out, GO_ROW_MAJOR));
    return true;
}

const go_cpu_family go_cpu_map_family = { offer, prepare, run, probe };
