/* Checks what kernel.h promises of a stage, for a plan that the search did not make. */
#include <limits.h>
#include <math.h>

#include "base/number.h"
#include "plan/file.h"

static void verify_inside(const go_operand *operand, int64_t n_elements)
{
    const go_access *access = &operand->access;
    if (go_type_count(&operand->type) == 0)
        return;
    int64_t least = access->offset, most = access->offset;
    for (int i = 0; i < access->first[access->rank]; i++) {
        const int64_t span = go_checked_mul(access->factor[i].size - 1, access->factor[i].stride);
        int64_t *end = span < 0 ? &least : &most;
        *end = go_checked_add(*end, span);
    }
    GO_REQUIRE(least >= 0 && most < n_elements, "an operand reaches outside its buffer");
}

/* `handed` is what the stage before hands on, or NULL. */
static void verify_operand(const go_plan *plan, const go_operand *operand, const go_operand *handed)
{
    if (operand->buffer == GO_HANDED_ON) {
        GO_REQUIRE(handed && handed->type.dtype == operand->type.dtype,
                   "a stage reads a value that none hands on");
        verify_inside(operand, go_access_footprint(&handed->access));
        return;
    }
    const go_buffer *buffer = &plan->buffers.at[operand->buffer];
    const go_type *whole = buffer->kind == GO_BUFFER_INPUT    ? &plan->inputs.at[buffer->index]
                           : buffer->kind == GO_BUFFER_OUTPUT ? &plan->outputs.at[buffer->index]
                           : buffer->kind == GO_BUFFER_CONSTANT
                               ? go_type_of(plan->constants, buffer->index)
                               : &operand->type;
    GO_REQUIRE(whole->dtype == operand->type.dtype, "an operand's type is not its buffer's");
    verify_inside(operand, (int64_t)(buffer->size_bytes / go_dtype_bytes(whole->dtype)));
}

static void verify_result(const go_plan *plan, const go_stage *stage, bool stores)
{
    const go_operand *out = &stage->out;
    GO_REQUIRE((out->buffer == GO_HANDED_ON) != stores, "a chain is broken");
    if (stores) {
        const go_buffer_kind kind = plan->buffers.at[out->buffer].kind;
        GO_REQUIRE(kind == GO_BUFFER_ARENA || kind == GO_BUFFER_OUTPUT,
                   "a stage writes to an input or a weight");
    }
    verify_operand(plan, out, out);
    for (int axis = 0; axis < out->access.rank; axis++)
        for (int i = out->access.first[axis]; i < out->access.first[axis + 1]; i++)
            GO_REQUIRE(out->access.factor[i].stride || stage->row_axes >> axis & 1,
                       "a stage writes one element many times");
}

static void verify_shape(const go_stage *stage, const go_operand *operand)
{
    GO_REQUIRE(go_same_shape(&operand->type, &stage->domain), "an operand has the wrong shape");
    for (int axis = 0; stage->anchor == GO_OP_NONE && axis < operand->access.rank; axis++)
        GO_REQUIRE(operand->access.first[axis + 1] - operand->access.first[axis] <= 1,
                   "an axis has several factors in a stage with no anchor");
}

static void verify_decoding(const go_stage *stage, int i)
{
    const go_operand *operand = &stage->operand[i];
    GO_REQUIRE(!operand->rounding ||
                   (stage->anchor == GO_OP_MATMUL && i == 0 && operand->type.dtype == GO_F32 &&
                    operand->type.rank > 0 &&
                    operand->type.dim[operand->type.rank - 1] % operand->rounding == 0),
               "an operand cannot be rounded so");
    const bool is_halved = stage->anchor == GO_OP_MATMUL && i == 1 && operand->constant &&
                           operand->type.dtype == GO_F32 &&
                           (operand->bits == GO_BF16_FRACTION || operand->bits == GO_F16_FRACTION);
    if (!operand->zero && !operand->scale && (!operand->bits || is_halved))
        return;
    const go_dtype stored = operand->type.dtype, read = go_stage_reads_as(stage, i);
    GO_REQUIRE(go_is_contraction(stage->anchor) && i < 2 && read != stored &&
                   operand->bits < CHAR_BIT &&
                   (go_dtype_is_byte(stored) || !(operand->zero || operand->bits)) &&
                   (read == GO_F32 || !operand->scale),
               "an operand cannot be quantised so");
    const int parameter[] = { operand->zero, operand->scale };
    for (int k = 0; k < GO_COUNT(parameter); k++)
        GO_REQUIRE(!parameter[k] ||
                       (parameter[k] >= 2 && parameter[k] < stage->n_anchor_operands &&
                        go_parameter_fits(stage, i, &stage->operand[parameter[k]].type) &&
                        stage->operand[parameter[k]].type.dtype == (k ? GO_F32 : stored)),
                   "a zero point or a scale does not fit its operand");
}

/* The element type of the anchor's result. */
static go_dtype verify_anchor(go_dims *dims, const go_stage *stage)
{
    const go_op_info *op = &go_ops[stage->anchor];
    if (stage->anchor == GO_OP_NONE) {
        GO_REQUIRE(!stage->n_anchor_operands, "a stage has operands for no anchor");
        return GO_NO_DTYPE;
    }
    GO_REQUIRE(op->kind == GO_OTHER && stage->anchor != GO_OP_CONCAT &&
                   stage->anchor != GO_OP_OPAQUE && !stage->row_axes,
               "'%s' cannot be an anchor here", op->name);
    const int n_in = go_stage_anchor_arity(stage);
    GO_REQUIRE(op->n_inputs < 0 ? n_in > 0 : n_in == op->n_inputs, "'%s' has %d operands", op->name,
               n_in);
    go_type in[GO_MAX_OPERANDS];
    for (int i = 0; i < n_in; i++) {
        in[i] = stage->operand[i].type;
        in[i].dtype = go_stage_reads_as(stage, i);
    }
    const go_type result = op->infer(dims, stage->anchor, stage->attrs, in, n_in);
    GO_REQUIRE(go_same_shape(&result, &stage->domain), "'%s' has the wrong shape", op->name);
    return result.dtype;
}

static bool is_exact(double value, go_dtype dtype)
{
    double held;
    go_tensor one = { { .dtype = dtype }, &held };
    go_tensor_set_real(&one, 0, value);
    return isnan(value) ? go_dtype_is_float(dtype) : go_tensor_real(&one, 0) == value;
}

/* The element type that instruction `at` must have. */
static go_dtype verify_instruction(go_dims *dims, const go_stage *stage, int at, go_dtype anchor)
{
    const go_instr *instr = &stage->instr[at];
    GO_REQUIRE((instr->op == GO_OP_ANCHOR) == (at == 0 && stage->anchor != GO_OP_NONE),
               "a program does not start with its anchor");
    if (instr->op == GO_OP_ANCHOR)
        return anchor;
    if (instr->op == GO_OP_CONST)
        return is_exact(instr->value, instr->dtype) ? instr->dtype : GO_NO_DTYPE;
    if (instr->op == GO_OP_INPUT) {
        GO_REQUIRE(instr->arg[0] >= stage->n_anchor_operands && instr->arg[0] < stage->n_operands,
                   "a program reads an operand that it does not have");
        return go_stage_reads_as(stage, instr->arg[0]);
    }
    const go_op_info *op = &go_ops[instr->op];
    GO_REQUIRE(op->kind == GO_MAP || (op->kind == GO_REDUCE && stage->row_axes),
               "'%s' cannot be in this program", op->name);
    go_type in[GO_COUNT(instr->arg)];
    for (int i = 0; i < op->n_inputs; i++) {
        GO_REQUIRE(instr->arg[i] < at, "a program reads a value before it is made");
        in[i] = (go_type){ .dtype = stage->instr[instr->arg[i]].dtype, .rank = 1, .dim = { 2 } };
    }
    const int64_t attribute = instr->op == GO_OP_CAST ? instr->dtype : 1;
    const go_attrs attrs = { &attribute, instr->op == GO_OP_CAST || op->kind == GO_REDUCE };
    return op->infer(dims, instr->op, attrs, in, op->n_inputs).dtype;
}

static void verify_stage(const go_plan *plan, const go_stage *stage, const go_operand *handed,
                         bool stores)
{
    go_dims *dims = plan->constants->dims;
    GO_REQUIRE(go_type_count(&stage->domain) > 0, "a stage computes nothing");
    bool takes_handed = false;
    for (int i = 0; i < stage->n_operands; i++) {
        verify_operand(plan, &stage->operand[i], handed);
        verify_decoding(stage, i);
        takes_handed |= stage->operand[i].buffer == GO_HANDED_ON;
        if (i >= stage->n_anchor_operands)
            verify_shape(stage, &stage->operand[i]);
    }
    GO_REQUIRE(takes_handed || !handed, "a chain is broken");
    verify_shape(stage, &stage->out);
    verify_result(plan, stage, stores);

    const go_dtype anchor = verify_anchor(dims, stage);
    for (int i = 0; i < stage->n_instrs; i++)
        GO_REQUIRE(verify_instruction(dims, stage, i, anchor) == stage->instr[i].dtype,
                   "a step of a program has the wrong type");
    const go_dtype made = stage->instr[stage->n_instrs - 1].dtype, stored = stage->out.type.dtype;
    GO_REQUIRE(made == stored || (made == GO_F32 && go_dtype_is_half(stored)),
               "a program's result has the wrong type");
}

/* An arena buffer gets its memory at the step that first writes it. */
static void verify_order(const go_plan *plan, const go_stage *stage, bool *written)
{
    for (int i = 0; i < stage->n_operands; i++) {
        const int buffer = stage->operand[i].buffer;
        GO_REQUIRE(buffer == GO_HANDED_ON || plan->buffers.at[buffer].kind != GO_BUFFER_ARENA ||
                       written[buffer],
                   "a stage reads a buffer that nothing has written");
    }
    if (stage->out.buffer != GO_HANDED_ON)
        written[stage->out.buffer] = true;
}

void go_plan_verify(const go_plan *plan)
{
    go_arena *arena = go_arena_new();
    bool *written = GO_NEW(arena, bool, plan->buffers.count);
    for (int step = 0; step < plan->steps.count; step++) {
        const go_kernel *kernel = &plan->steps.at[step].kernel;
        for (int i = 0; i < kernel->n_stages; i++) {
            const bool takes = i && !go_is_joint(kernel);
            verify_stage(plan, kernel->stage[i], takes ? &kernel->stage[i - 1]->out : NULL,
                         i >= go_first_stored(kernel));
            verify_order(plan, kernel->stage[i], written);
        }
    }
    go_arena_free(arena);
}
