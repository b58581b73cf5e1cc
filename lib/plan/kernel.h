/* A kernel is one launch: a fused body, and the algorithm that a backend runs it with. */
#ifndef GO_PLAN_KERNEL_H
#define GO_PLAN_KERNEL_H

#include "graph/access.h"
#include "graph/graph.h"

#define GO_MAX_INSTRS 64
#define GO_MAX_OPERANDS 16
#define GO_MAX_STAGES 4
#define GO_MAX_PARAMS 12

/* In place of a buffer: the value that one stage of a chain hands to the next. Accesses to it are
 * written as if it were stored whole, densely, from offset 0. The point of a chain is that it
 * never is. */
#define GO_HANDED_ON (-2)

typedef struct go_operand {
    int buffer;    /* In a plan, an index into its buffers. While searching, a private number. */
    bool constant; /* A weight: the backend may keep it in any form that it likes. */
    go_type type;  /* As the stage sees it, after views and broadcasting. */
    go_access access;
    /* A contraction's weights that would gain less from a fast algorithm: floats that look
     * sparse, whole or of one sign, or bytes that look large. Only a hint from the search: no plan
     * file holds it. */
    bool patterned;
    bool causal; /* A mask that looks as if it hid the later keys. Also only a hint. */
    /* A contraction's operand may be quantised: it then stands for (element - zero) * scale. Each
     * is the number of a later operand of the anchor, or 0 for none. They have its shape, but in a
     * matmul they may be longer along the sum, where the last block is short. */
    uint8_t zero, scale;
    /* If not 0, it and its zero points have so few bits, and may be packed so. Float32 weights have
     * here the bits of fraction of a half type that holds them exactly. */
    uint8_t bits;
    bool half_scales; /* Its scales are float16 numbers, and may be packed so. */
    /* If not 0, a matmul first rounds each block of so many floats along the rows of its A to int8,
     * in steps of the block's largest magnitude over 127. The rows are whole blocks. */
    uint16_t rounding;
} go_operand;

/* One step of a scalar program, which is in SSA form: `arg` names earlier instructions. `op` is
 *   a map primitive      that map, with `dtype` as a cast's new type
 *   a reduce primitive   arg[0] reduced over the stage's `row_axes`, and broadcast back
 *   GO_OP_INPUT          the element of operand arg[0]
 *   GO_OP_CONST          `value`, which is exact in `dtype`
 *   GO_OP_ANCHOR         the element of the anchor's result */
typedef struct go_instr {
    go_op op;
    go_dtype dtype;
    int arg[3];
    double value;
} go_instr;

#define GO_OP_ANCHOR GO_OP_NONE

/* For each point of `domain`: run the program, and store its last instruction's value to `out`.
 *
 * With an anchor (any primitive that is not a map, view, reduce or concat) the domain is the
 * anchor's result and the program is its epilogue: instruction 0 is GO_OP_ANCHOR, and there is no
 * reduction. The first `n_anchor_operands` operands are the anchor's, each in its own shape. The
 * others, and `out`, have the domain's shape. Their axes may have several factors.
 *
 * Without one, every operand has the domain's shape, and each axis has at most one factor. Axes are
 * joined wherever all accesses allow it, and sorted so that strides fall: those of `out`, or of the
 * first full-sized operand where `out` is reduced. A stage with no `row_axes` is a map, and a map
 * whose program is one load is a copy. One with `row_axes` is a row stage; if its result is the
 * same along a row, `out` may have stride 0 on those axes.
 *
 * A float32 may be encoded: an operand in a half type is widened if the anchor or the load that
 * reads it gives float32, and a float32 result is rounded to `out`'s half type. A chain need not
 * round what it hands on. A contraction that gives float32 or int32 widens bytes likewise. Its zero
 * points have the type of their operands, and its scales are float32. */
typedef struct go_stage {
    go_op anchor; /* Or GO_OP_NONE. */
    go_attrs attrs;
    go_type domain;
    uint32_t row_axes;
    int n_anchor_operands, n_operands, n_instrs;
    const go_operand *operand;
    const go_instr *instr;
    go_operand out; /* Overlaps no operand, unless the algorithm allows it. */
} go_stage;

/* How a backend will run one stage. Only that backend knows what the numbers mean. */
typedef struct go_algorithm {
    const char *name; /* Static, lower case with hyphens; what --disable takes. */
    int id;
    int param[GO_MAX_PARAMS];
    int form;              /* If not 0, all algorithms with this number share packed weights. */
    bool general;          /* The slow path that runs anything. The summary names it. */
    bool changes_rounding; /* By more than the order of a sum; --exact leaves it out. */
    bool may_overwrite;    /* `out` may be a program operand that has the same access. */
    double epsilon; /* Of the type that it rounds operands to; 0 if it takes them as they are. */
} go_algorithm;

typedef enum go_bound { GO_BOUND_ARITHMETIC, GO_BOUND_MEMORY, GO_BOUND_LAUNCH } go_bound;

typedef struct go_price {
    double cost_ns;
    double flops, bytes; /* Useful work, as the plain algorithm would count it. */
    go_bound bound;
} go_price;

/* Several stages make a chain: each but the last has out.buffer == GO_HANDED_ON, and each but the
 * first reads that through one or more operands. Attention is matmul, row, matmul. A prologue is a
 * chain whose first stage is a map or a row.
 *
 * Or they make a joint kernel, which has several results: each stage stores its own, and may read
 * those before it. It means what its stages do one after another. The point of it is that they
 * share a pass over memory. */
typedef struct go_kernel {
    int n_stages;
    const go_stage *stage[GO_MAX_STAGES];
    go_algorithm algorithm[GO_MAX_STAGES];
    int schedule[GO_MAX_PARAMS]; /* The backend's numbers for a chain as a whole. */
    size_t scratch_bytes;        /* Working memory that a run needs, for all threads together. */
    go_price price;
} go_kernel;

/* The first stage that stores its result. All after it do too. */
static inline int go_first_stored(const go_kernel *kernel)
{
    return kernel->stage[0]->out.buffer == GO_HANDED_ON ? kernel->n_stages - 1 : 0;
}

static inline bool go_is_joint(const go_kernel *kernel)
{
    return go_first_stored(kernel) < kernel->n_stages - 1;
}

/* "conv", "matmul", "max_pool" or another anchor's name; "row", "map" or "reorder" (a copy). */
const char *go_stage_kind(const go_stage *stage);

/* The anchor's operands, without their zero points and scales. */
static inline int go_stage_anchor_arity(const go_stage *stage)
{
    return go_is_contraction(stage->anchor) && stage->n_anchor_operands > 2
               ? 2
               : stage->n_anchor_operands;
}

enum { GO_BF16_FRACTION = 7, GO_F16_FRACTION = 10 };

/* The type that an operand's elements may be held in. */
static inline go_dtype go_held_dtype(const go_operand *operand)
{
    if (operand->type.dtype != GO_F32 || !operand->bits)
        return operand->type.dtype;
    return operand->bits == GO_F16_FRACTION ? GO_F16 : GO_BF16;
}

/* Whether a contraction's operand `k` is its weights, or their zero points or scales. */
static inline bool go_is_of_weights(const go_stage *stage, int k)
{
    return k == 1 || (k > 1 && (k == stage->operand[1].zero || k == stage->operand[1].scale));
}

/* The axis of a matmul's operand `i` that is summed over. */
static inline int go_sum_axis(const go_type *type, int i)
{
    return type->rank - 1 - i;
}

/* Whether this is a shape for a zero point or a scale of the anchor's operand `i`. */
bool go_parameter_fits(const go_stage *stage, int i, const go_type *type);

/* Whether any operand of the stage, or its result, is encoded. */
bool go_stage_is_encoded(const go_stage *stage);

/* Whether it is a contraction that widens an operand, or has a zero point or a scale. */
bool go_stage_decodes(const go_stage *stage);

/* The type that the stage computes with, for operand `i`. */
go_dtype go_stage_reads_as(const go_stage *stage, int i);

/* The kinds of a kernel's stages joined with '+', and the same for their algorithms' names. */
go_short_text go_kernel_kind(const go_kernel *kernel);
go_short_text go_kernel_algorithm(const go_kernel *kernel);

/* Equal for kernels that do the same work in the same way, whichever buffers they touch. */
uint64_t go_kernel_fingerprint(const go_kernel *kernel);

/* Runs one stage with the reference primitives; it defines what a stage means. `operand_base[i]`
 * and `out_base` are the addresses that the accesses count from. */
void go_stage_reference(const go_stage *stage, const void *const *operand_base, void *out_base);

#endif
