/* Building one kernel's body by hand, inside a plan of its own: for probes, benchmarks and tests.
 *
 *     go_operand in[] = { go_body_input(body, GO_SHAPE(64, 32), GO_ROW_MAJOR),
 *                         go_body_weight(body, GO_SHAPE(32, 48)) };
 *     int x = go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
 *     x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, go_body_weight(body, GO_SHAPE(48))));
 *     go_body_unary(body, GO_OP_RELU, x);
 *     go_body_store(body, GO_ROW_MAJOR);
 */
#ifndef GO_CPU_RUNTIME_BODY_H
#define GO_CPU_RUNTIME_BODY_H

#include "plan/plan.h"

#define GO_TYPE(dtype, ...)                                                                        \
    (&(go_type){ dtype, GO_COUNT(((int64_t[]){ __VA_ARGS__ })), { __VA_ARGS__ } })
#define GO_SHAPE(...) GO_TYPE(GO_F32, __VA_ARGS__)

typedef struct go_body {
    go_arena *arena;
    go_plan plan; /* It has no steps. */
    go_kernel kernel;
    GO_VEC(go_tensor)
    data; /* For each buffer. Seeded values, which a caller may change. Bytes take any. */
    void *common_data;  /* If set beforehand, every buffer's data is this instead. */
    bool weights_vary;  /* While set, go_body_weight() makes an input. */
    go_dtype rounds_to; /* For those who offer the body: as a go_cpu_machine's. */
    /* The stage being built. */
    go_stage *stage;
    go_operand *operand;
    go_instr *instr;
} go_body;

go_body *go_body_new(go_arena *arena);

/* Operands with buffers of their own. Apply views with go_access_view(), and set `type` to suit. */
go_operand go_body_input(go_body *body, const go_type *type, go_order order);
go_operand go_body_weight(go_body *body, const go_type *type);
go_operand go_body_output(go_body *body, const go_type *type, go_order order);

/* Starts a stage: one with an anchor, which returns instruction 0; or a map or row stage. */
int go_body_anchor(go_body *body, go_op op, go_attrs attrs, const go_operand *in, int n_in);
void go_body_domain(go_body *body, const go_type *domain, uint32_t row_axes);

/* The same for a contraction that gives float32, whatever types its two operands are stored in. */
int go_body_contraction(go_body *body, go_op op, go_attrs attrs, const go_operand *in);

/* Straight after that: gives operand `i` a zero point, or a scale if `parameter` is float32. It is
 * broadcast to the operand. */
void go_body_parameter(go_body *body, int i, go_operand parameter);

/* The same for a matmul of two matrices. The parameter is [rows of A or columns of B, blocks, 1],
 * with one row if that serves for all. */
void go_body_block_parameter(go_body *body, int i, go_operand parameter, int64_t block);

/* Each adds an instruction and returns its number. A load broadcasts its operand to the domain. */
int go_body_load(go_body *body, go_operand operand);
int go_body_const(go_body *body, double value);
int go_body_unary(go_body *body, go_op op, int x); /* A map or a reduce. */
int go_body_op(go_body *body, go_op op, int a, int b);
int go_body_where(go_body *body, int condition, int a, int b);
int go_body_cast(go_body *body, int x, go_dtype dtype);

/* Common programs, spelled out as models spell them. */
int go_body_gelu(go_body *body, int x);
int go_body_softmax(go_body *body, int x);
int go_body_normalise(go_body *body, int x); /* To mean 0 and variance 1. */
int go_body_quantise(go_body *body, int x, go_dtype dtype, double scale, int zero);
int go_body_dequantise(go_body *body, int x, double scale, int zero);

/* Each ends the stage: into a new output; into `out`, broadcast to the domain; or into the operand
 * that is returned, for the next stage. */
void go_body_store(go_body *body, go_order order);
void go_body_store_to(go_body *body, go_operand out);
go_operand go_body_hand_on(go_body *body, go_order order);

/* A square window in two dimensions, with the same padding all round. */
go_window go_body_window(int64_t kernel, int64_t stride, int64_t pad, int64_t groups);

/* The body's plan with `kernel`, an offer for it, as its one step; and what to run that on. */
typedef struct go_body_launch {
    go_plan plan;
    const void **inputs;
    void **outputs;
} go_body_launch;

go_body_launch *go_body_launch_new(go_arena *arena, const go_body *body, const go_kernel *kernel);

/* Spread as a network's quantised activations are. A body's own bytes are uniform, which some
 * kernels take longer over. */
void go_ordinary_bytes(uint8_t *bytes, int64_t count);

#endif
