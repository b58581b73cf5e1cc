/* What makes a plan hold for a range of sizes.
 *
 * The plan itself is for the example in `sizes`. For other sizes its buffers, and the order and the
 * algorithms of its steps, stay; each kernel that a size reaches is made again from a template.
 * rewrite/template.h says what is in one. */
#ifndef GO_PLAN_RANGE_H
#define GO_PLAN_RANGE_H

#include "graph/sizes.h"
#include "plan/plan.h"

typedef struct go_ranged_step {
    int template;    /* GO_NONE where no size reaches the step. Equal layers share one. */
    go_ints buffers; /* The plan's buffer for each of the template's. */
} go_ranged_step;

typedef struct go_ranged_buffer {
    go_dim size_bytes;
    const go_dim *elements; /* Of a constant that is a list of sizes; otherwise NULL. */
} go_ranged_buffer;

struct go_range {
    const go_sizes *sizes;
    go_type *inputs, *outputs; /* Each of these has an entry for each of the plan's. */
    go_ranged_step *steps;
    go_ranged_buffer *buffers;
    GO_VEC(go_numbers) templates;
    go_op op[GO_N_OPS];   /* What the templates' numbers for primitives mean. */
    bool same_algorithms; /* The search had some disabled, so no other may stand in. */
    bool from_file;       /* What is made from it must be verified. */
};

/* "float32[1,16..512]" */
go_short_text go_range_input_text(const go_range *range, int input);

#endif
