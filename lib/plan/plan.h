/* A plan: kernels in running order, and the memory that they work in. It never changes once made,
 * and needs nothing of the search that made it. It borrows the model's weights. */
#ifndef GO_PLAN_PLAN_H
#define GO_PLAN_PLAN_H

#include "plan/kernel.h"

typedef enum go_buffer_kind {
    GO_BUFFER_INPUT,    /* The caller's memory, row-major; `index` says which input. */
    GO_BUFFER_OUTPUT,   /* Likewise. Kernels may read it back. */
    GO_BUFFER_CONSTANT, /* Node `index` of the plan's `constants`, row-major. */
    GO_BUFFER_ARENA     /* At `offset_bytes`, a multiple of a cache line, in the run's arena. */
} go_buffer_kind;

typedef struct go_buffer {
    go_buffer_kind kind;
    int index;
    size_t offset_bytes, size_bytes;
} go_buffer;

/* What a later stage of a joint kernel makes. It fills its buffer. */
typedef struct go_result {
    go_type type;
    go_id value;
    go_order order;
} go_result;

/* A kernel in its place, with where it came from. */
typedef struct go_step {
    go_kernel kernel;
    go_type type;       /* Of the value that it makes... */
    const char *layout; /* ...and how that is stored: "row-major" or "channels-last". */
    go_id value;        /* That value's oldest node in the graph that was searched. */
    go_operand whole;   /* Where it all lies now. No buffer (-1) while a concat lacks parts. */
    go_set sources;     /* The source nodes whose work it does. */
    const char *const *rules; /* The rewrites and fusion steps that led to it. */
    int n_rules;
    const go_result *further; /* Of a joint kernel, for each stage but the first. */
} go_step;

/* A step's results are numbered from 0, which is the one that it names itself. */
int go_step_results(const go_step *step);
go_id go_step_value(const go_step *step, int result);
go_operand go_step_whole(const go_step *step, int result);

/* Data that flows to step `to`, or to output -1 - to; from step `from`, or from input -1 - from. */
typedef struct go_edge {
    int from, to;
    go_type type;
} go_edge;

typedef struct go_range go_range; /* See plan/range.h. */

typedef struct go_plan {
    GO_VEC(go_type) inputs, outputs;
    GO_VEC(go_step) steps;
    GO_VEC(go_buffer) buffers;
    GO_VEC(go_edge) edges;
    go_graph *constants;  /* The recipes of the weights. */
    size_t arena_bytes;   /* Activations. Kernels' scratch is apart from it. */
    size_t scratch_bytes; /* The most that one kernel needs. */
    size_t weight_bytes;  /* In their plain form. */
    double predicted_ns;
    double baseline_ns; /* What the plan with no search would take. */
    double gap; /* How far the cost may be above the cheapest offered, as a fraction of it. */
    const go_range *range; /* NULL unless it holds for other sizes too. */
} go_plan;

/* Names a contraction's weight as an algorithm packs it. Those that give no `form`, and do not
 * change rounding, are taken to share one. */
uint64_t go_weight_form(const go_node *weight, const go_algorithm *algorithm);

/* go_mapping_check() on each file that the plan's constants are made from. */
void go_plan_check_files(const go_plan *plan);

#endif
