/* Finding the opening of an epilogue that kernels do in registers. */
#include <math.h>

#include "backends/cpu/program/lower.h"

int go_cpu_sole_reader(const go_stage *stage, int value)
{
    int reader = -1, count = 0;
    for (int i = value + 1; i < stage->n_instrs; i++)
        for (int k = 0; k < go_cpu_arity(&stage->instr[i]); k++)
            if (stage->instr[i].arg[k] == value) {
                reader = i;
                count++;
            }
    return count == 1 ? reader : -1;
}

bool go_cpu_is_rows(const go_stage *stage, const go_operand *operand, uint32_t column_axes,
                    int64_t *row_stride)
{
    const go_access matrix = go_cpu_matrix(&operand->access, column_axes);
    int64_t column_stride;
    return go_access_stride(&matrix, 0, 1, row_stride) &&
           go_access_stride(&matrix, 1, 2, &column_stride) &&
           (column_stride == 1 || go_cpu_extent(&stage->domain, column_axes) == 1);
}

static bool is_rows(const go_stage *stage, const go_operand *operand, uint32_t column_axes,
                    int64_t *row_stride)
{
    return operand->type.dtype == GO_F32 && go_cpu_is_rows(stage, operand, column_axes, row_stride);
}

static bool take_addend(go_register_epilogue *epilogue, const go_stage *stage,
                        const go_instr *other, uint32_t column_axes)
{
    int64_t row_stride;
    if (other->op != GO_OP_INPUT || epilogue->low > -INFINITY || epilogue->high < INFINITY ||
        stage->operand[other->arg[0]].buffer == GO_HANDED_ON ||
        !is_rows(stage, &stage->operand[other->arg[0]], column_axes, &row_stride))
        return false;
    if (row_stride == 0 && epilogue->bias < 0) {
        epilogue->bias = other->arg[0];
        return true;
    }
    if (epilogue->residual >= 0)
        return false;
    epilogue->residual = other->arg[0];
    epilogue->residual_stride = row_stride;
    return true;
}

static bool take_bound(go_register_epilogue *epilogue, float *side, double bound)
{
    if (!(bound >= epilogue->low && bound <= epilogue->high))
        return false;
    *side = (float)bound;
    return true;
}

static bool take(go_register_epilogue *epilogue, const go_stage *stage, const go_instr *instr,
                 uint32_t column_axes)
{
    if (instr->op == GO_OP_RELU)
        return take_bound(epilogue, &epilogue->low, 0);
    if (instr->op != GO_OP_ADD && instr->op != GO_OP_MAX && instr->op != GO_OP_MIN)
        return false;
    const go_instr *other = &stage->instr[instr->arg[instr->arg[0] == epilogue->last]];
    if (instr->op == GO_OP_ADD)
        return take_addend(epilogue, stage, other, column_axes);
    return other->op == GO_OP_CONST &&
           take_bound(epilogue, instr->op == GO_OP_MAX ? &epilogue->low : &epilogue->high,
                      other->value);
}

go_register_epilogue go_register_epilogue_of(const go_stage *stage, uint32_t column_axes)
{
    go_register_epilogue epilogue = {
        .bias = -1, .residual = -1, .low = -INFINITY, .high = INFINITY
    };
    for (int next; (next = go_cpu_sole_reader(stage, epilogue.last)) >= 0 &&
                   take(&epilogue, stage, &stage->instr[next], column_axes);)
        epilogue.last = next;
    epilogue.complete = epilogue.last == stage->n_instrs - 1 &&
                        is_rows(stage, &stage->out, column_axes, &epilogue.out_stride);
    return epilogue;
}
