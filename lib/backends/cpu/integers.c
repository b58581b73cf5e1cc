/* Arithmetic on indices: maps and reductions of integers, counting, and running sums. Values are
 * held as int64, a block at a time. Such tensors are small, so one thread does it all. */
#include "backends/cpu/program/lower.h"
#include "backends/cpu/program/strided.h"
#include "graph/element.h"

enum { BLOCK = 64 };

typedef struct integers {
    const go_stage *stage;
    int64_t n_rows, n_columns;
    go_access out, *in; /* As matrices. Sums and reductions go along their rows. */
} integers;

/* Some neighbours in a row, which lie evenly in every operand. */
typedef struct block {
    const integers *self;
    const go_cpu_worker *worker;
    int64_t row, column, count;
    int64_t carried; /* The row's sum or reduction so far. */
    int64_t (*value)[BLOCK];
} block;

static int64_t plus(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static int64_t minus(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

static int64_t divided(go_op op, int64_t a, int64_t b)
{
    GO_REQUIRE(b != 0, "%s: integer division by zero", go_ops[op].name);
    if (op == GO_OP_DIV)
        return b == -1 ? minus(0, a) : a / b;
    const int64_t rest = b == -1 ? 0 : a % b;
    return op == GO_OP_MOD && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

// clang-format off
#define MAPS(X)                                                                                    \
    X(NEG, minus(0, a[i])) X(ABS, a[i] < 0 ? minus(0, a[i]) : a[i]) X(CAST, a[i])                  \
    X(ADD, plus(a[i], b[i])) X(SUB, minus(a[i], b[i]))                                             \
    X(MUL, (int64_t)((uint64_t)a[i] * (uint64_t)b[i])) X(DIV, divided(GO_OP_DIV, a[i], b[i]))      \
    X(MOD, divided(GO_OP_MOD, a[i], b[i])) X(FMOD, divided(GO_OP_FMOD, a[i], b[i]))                \
    X(MAX, go_max(a[i], b[i])) X(MIN, go_min(a[i], b[i]))                                          \
    X(AND, a[i] & b[i]) X(OR, a[i] | b[i]) X(XOR, a[i] ^ b[i])                                     \
    X(EQ, a[i] == b[i]) X(LT, a[i] < b[i]) X(LE, a[i] <= b[i]) X(WHERE, a[i] ? b[i] : c[i])
// clang-format on

static bool is_held(go_dtype dtype)
{
    return dtype == GO_I64 || dtype == GO_I32 || dtype == GO_BOOL;
}

static bool reduces(go_op op)
{
    return op == GO_OP_REDUCE_SUM || op == GO_OP_REDUCE_MAX || op == GO_OP_REDUCE_MIN;
}

static bool runs(const go_stage *stage, int index)
{
#define IS_MAP(NAME, formula) [GO_OP_##NAME] = true,
    static const bool is_map[GO_N_OPS] = { MAPS(IS_MAP) };
    const go_instr *instr = &stage->instr[index];
    const bool is_last = index == stage->n_instrs - 1;
    if (instr->op == GO_OP_INPUT)
        return !is_last;
    if (!is_held(instr->dtype))
        return false;
    if (instr->op == GO_OP_ANCHOR)
        return stage->anchor == GO_OP_IOTA ||
               (stage->anchor == GO_OP_CUM_SUM && instr->dtype != GO_BOOL);
    /* Loading a float truncates it, as a cast to an integer does. */
    for (int k = 0; k < go_cpu_arity(instr); k++)
        if (!is_held(stage->instr[instr->arg[k]].dtype) &&
            (instr->op != GO_OP_CAST || instr->dtype == GO_BOOL))
            return false;
    if (reduces(instr->op))
        return is_last && !go_cpu_moves(&stage->out.access, stage->row_axes);
    return instr->op == GO_OP_CONST || is_map[instr->op];
}

static bool fits(const go_stage *stage)
{
    for (int i = 0; i < stage->n_instrs; i++)
        if (!runs(stage, i))
            return false;
    return go_type_count(&stage->domain) > 0 && !go_cpu_program_fits(stage);
}

static uint32_t column_axes(const go_stage *stage)
{
    return stage->anchor == GO_OP_CUM_SUM ? 1U << stage->attrs.at[0]
           : stage->row_axes              ? stage->row_axes
                                          : ~0U;
}

static int64_t offset_in(const go_access *matrix, const block *b, int64_t *stride)
{
    const go_cpu_run across = go_cpu_run_at(matrix, 1, b->column);
    *stride = across.stride;
    return matrix->offset + go_cpu_run_at(matrix, 0, b->row).offset + across.offset;
}

static void load(const block *b, int number, int64_t *to)
{
    const go_operand *operand = &b->self->stage->operand[number];
    int64_t stride;
    const int64_t first = offset_in(&b->self->in[number], b, &stride);
    go_load_ints(&(go_tensor){ operand->type, b->worker->base[operand->buffer] }, first, stride,
                 b->count, to);
}

static void store(const block *b, const int64_t *from)
{
    const go_operand *out = &b->self->stage->out;
    go_tensor to = { out->type, b->worker->base[out->buffer] };
    int64_t stride;
    const int64_t first = offset_in(&b->self->out, b, &stride);
    if (stride == 1)
        go_store_ints(&to, first, b->count, from);
    else
        for (int64_t i = stride ? 0 : b->count - 1; i < b->count; i++)
            go_store_ints(&to, first + i * stride, 1, from + i);
}

/* Each result takes in all before it in the row. */
static void carry(block *b, go_op op, const int64_t *x, int64_t *to)
{
    int64_t so_far = b->column ? b->carried : op == GO_OP_REDUCE_SUM ? 0 : x[0];
    for (int64_t i = 0; i < b->count; i++)
        to[i] = so_far = op == GO_OP_REDUCE_SUM   ? plus(so_far, x[i])
                         : op == GO_OP_REDUCE_MAX ? go_max(so_far, x[i])
                                                  : go_min(so_far, x[i]);
    b->carried = so_far;
}

static void map(const block *in, const go_instr *instr, int64_t *restrict to)
{
    const int n_args = go_cpu_arity(instr);
    const int64_t count = in->count, *a = in->value[instr->arg[0]];
    const int64_t *b = in->value[instr->arg[n_args > 1]], *c = in->value[instr->arg[n_args - 1]];
#define CASE(NAME, formula)                                                                        \
    case GO_OP_##NAME:                                                                             \
        for (int64_t i = 0; i < count; i++)                                                        \
            to[i] = (formula);                                                                     \
        break;
    switch (instr->op) {
        MAPS(CASE)
    default:
        break;
    }
}

static void compute(block *b, const go_instr *instr, int64_t *to)
{
    if (instr->op == GO_OP_INPUT) {
        load(b, instr->arg[0], to);
        return;
    }
    if (instr->op == GO_OP_CONST) {
        for (int64_t i = 0; i < b->count; i++)
            to[i] = (int64_t)instr->value;
    } else if (instr->op == GO_OP_ANCHOR) {
        load(b, 0, to);
        if (b->self->stage->anchor == GO_OP_CUM_SUM)
            carry(b, GO_OP_REDUCE_SUM, to, to);
        else
            for (int64_t i = 0; i < b->count; i++)
                to[i] = plus(to[i], b->column + i);
    } else if (reduces(instr->op)) {
        carry(b, instr->op, b->value[instr->arg[0]], to);
    } else {
        map(b, instr, to);
    }
    for (int64_t i = 0; i < b->count && instr->dtype != GO_I64; i++)
        to[i] = instr->dtype == GO_BOOL ? to[i] != 0 : (int32_t)to[i];
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const integers *self = prepared;
    const go_stage *stage = self->stage;
    block b = { self, caller, .value = caller->scratch };
    for (int64_t n_blocks = 1; b.row < self->n_rows; b.row++)
        for (b.column = 0; b.column < self->n_columns; b.column += b.count) {
            if (n_blocks++ % GO_BLOCK == 0)
                go_poll();
            b.count = go_min(go_min(self->n_columns - b.column, BLOCK),
                             go_cpu_run_at(&self->out, 1, b.column).length);
            for (int i = 0; i < stage->n_operands; i++)
                b.count = go_min(b.count, go_cpu_run_at(&self->in[i], 1, b.column).length);
            for (int i = 0; i < stage->n_instrs; i++)
                compute(&b, &stage->instr[i], b.value[i]);
            store(&b, b.value[stage->n_instrs - 1]);
        }
}

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    const go_stage *stage = body->stage[0];
    if (body->n_stages > 1 || !fits(stage))
        return;
    const go_access out = go_cpu_matrix(&stage->out.access, column_axes(stage));
    int64_t run = go_min(go_cpu_innermost(&out, 1).size, BLOCK);
    for (int i = 0; i < stage->n_operands; i++) {
        const go_access in = go_cpu_matrix(&stage->operand[i].access, column_axes(stage));
        run = go_min(run, go_cpu_innermost(&in, 1).size);
    }
    const double steps = (double)go_type_count(&stage->domain) * (stage->n_instrs + 1);
    go_cpu_work work = { 0 };
    go_cpu_count_stage(&work, stage);
    work.count[GO_TERM_SCALAR] = steps / 2;
    work.count[GO_TERM_STEP] = steps / (double)run;
    go_kernel kernel = *body;
    kernel.algorithm[0] = (go_algorithm){ "integer-map" };
    kernel.scratch_bytes = (size_t)stage->n_instrs * sizeof(int64_t[BLOCK]);
    go_cpu_accept(query, &kernel, &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    GO_REQUIRE(kernel->n_stages == 1 && fits(stage),
               "the plan's algorithm does not fit its kernel");
    const uint32_t axes = column_axes(stage);
    integers *self = GO_NEW(setup->arena, integers, 1);
    *self =
        (integers){ stage, go_cpu_extent(&stage->domain, ~axes),
                    go_cpu_extent(&stage->domain, axes), go_cpu_matrix(&stage->out.access, axes),
                    GO_NEW(setup->arena, go_access, stage->n_operands) };
    for (int i = 0; i < stage->n_operands; i++) {
        self->in[i] = go_cpu_matrix(&stage->operand[i].access, axes);
        go_cpu_use_plain(setup, &stage->operand[i]);
    }
    setup->thread_bytes = (size_t)go_max((int64_t)setup->thread_bytes,
                                         stage->n_instrs * (int64_t)sizeof(int64_t[BLOCK]));
    return self;
}

const go_cpu_family go_cpu_integer_family = { offer, prepare, run };
