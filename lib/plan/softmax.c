#include "plan/softmax.h"

static bool is_op(const go_stage *stage, int i, go_op op)
{
    return stage->instr[i].op == op && stage->instr[i].dtype == GO_F32;
}

static bool is_constant(const go_stage *stage, int i, double value)
{
    return is_op(stage, i, GO_OP_CONST) && stage->instr[i].value == value;
}

static bool is_reduce_of(const go_stage *stage, int i, go_op op, int x)
{
    return is_op(stage, i, op) && stage->instr[i].arg[0] == x;
}

/* If instruction `p` is e / sum(e) or e * (1 / sum(e)), gives e; otherwise -1. */
static int normalised(const go_stage *row, int p)
{
    const int *arg = row->instr[p].arg;
    if (is_op(row, p, GO_OP_DIV))
        return is_reduce_of(row, arg[1], GO_OP_REDUCE_SUM, arg[0]) ? arg[0] : -1;
    for (int a = 0; a < 2 && is_op(row, p, GO_OP_MUL); a++) {
        const int *inverse = row->instr[arg[a]].arg;
        if (is_op(row, arg[a], GO_OP_DIV) && is_constant(row, inverse[0], 1) &&
            is_reduce_of(row, inverse[1], GO_OP_REDUCE_SUM, arg[!a]))
            return arg[!a];
    }
    return -1;
}

int go_shifted_exp_of(const go_stage *stage, int i)
{
    if (!is_op(stage, i, GO_OP_EXP) || !is_op(stage, stage->instr[i].arg[0], GO_OP_SUB))
        return -1;
    const int *arg = stage->instr[stage->instr[i].arg[0]].arg;
    return is_reduce_of(stage, arg[1], GO_OP_REDUCE_MAX, arg[0]) ? arg[0] : -1;
}

int go_nan_replaced_in(const go_stage *stage, int i)
{
    if (!is_op(stage, i, GO_OP_WHERE))
        return -1;
    const int *arg = stage->instr[i].arg;
    const go_instr *test = &stage->instr[arg[0]];
    return test->op == GO_OP_ISNAN && test->arg[0] == arg[2] && is_op(stage, arg[1], GO_OP_CONST)
               ? arg[2]
               : -1;
}

bool go_softmax_at(const go_stage *stage, int i, go_softmax *softmax)
{
    const int p = go_nan_replaced_in(stage, i);
    softmax->nan_is_zero = p >= 0 && is_constant(stage, stage->instr[i].arg[1], 0);
    const int e = normalised(stage, softmax->nan_is_zero ? p : i);
    softmax->logit = e < 0 ? -1 : go_shifted_exp_of(stage, e);
    return softmax->logit >= 0;
}
