/* Finding how much of a stage a requantiser can do. */
#include <math.h>

#include "backends/cpu/program/lower.h"
#include "backends/cpu/program/requantise.h"
#include "backends/cpu/program/strided.h"
#include "backends/cpu/program/tabulate.h"

typedef struct matcher {
    const go_stage *stage;
    uint32_t column_axes;
    go_requantiser *r;
    /* The sums are whole numbers to the model, so it may count on each step after them. Otherwise
     * they are scaled already, and further scales and biases may be merged. */
    bool is_whole;
} matcher;

static const go_settling unsettled = { -INFINITY, INFINITY, -0.0F };

static bool by_column(const go_stage *stage, int operand, uint32_t column_axes, go_by_column *by)
{
    const go_access matrix = go_cpu_matrix(&stage->operand[operand].access, column_axes);
    *by = (go_by_column){ operand };
    return !go_cpu_moves(&matrix, 1) && go_access_stride(&matrix, 1, 2, &by->stride) &&
           stage->operand[operand].buffer != GO_HANDED_ON;
}

static bool instr_by_column(const matcher *m, const go_instr *instr, go_by_column *by)
{
    *by = (go_by_column){ -1, 0, (float)instr->value };
    return instr->op == GO_OP_CONST ||
           (instr->op == GO_OP_INPUT && by_column(m->stage, instr->arg[0], m->column_axes, by));
}

static bool take_parameters(const go_stage *stage, go_requantiser *r)
{
    const go_operand *a = &stage->operand[0], *b = &stage->operand[1];
    const uint32_t b_columns = stage->anchor == GO_OP_MATMUL ? 1U << (b->type.rank - 1) : 1;
    go_by_column a_zero;
    if ((a->zero && !by_column(stage, a->zero, 0, &a_zero)) ||
        (b->zero && !by_column(stage, b->zero, b_columns, &r->b_zero)))
        return false;
    for (int i = 0; i < 2; i++) {
        if (!stage->operand[i].scale)
            continue;
        go_column_step *step = &r->step[r->n_steps++];
        step->op = GO_OP_MUL;
        if (!by_column(stage, stage->operand[i].scale, i ? b_columns : 0, &step->by))
            return false;
    }
    return true;
}

static go_settling *settling(go_requantiser *r)
{
    return r->goes_on ? &r->second : &r->first;
}

static bool is_bounded(const go_settling *s)
{
    return s->low > -INFINITY || s->high < INFINITY;
}

/* No product or quotient of a few such factors and a byte leaves the normal numbers. */
static bool is_moderate(const go_instr *instr)
{
    return instr->op == GO_OP_CONST && instr->value >= 0x1p-30 && instr->value <= 0x1p30;
}

static bool is_small_whole(double value)
{
    return value == floor(value) && fabs(value) <= 0x1p16;
}

static bool take_bound(go_requantiser *r, go_op op, double bound)
{
    go_settling *s = settling(r);
    if (s->rounds && !is_small_whole(bound))
        return false;
    bound -= s->zero ? s->zero : 0;
    if (!(op == GO_OP_MIN ? bound >= s->low : bound <= s->high))
        return false;
    if (op == GO_OP_MIN)
        s->high = fminf(s->high, (float)bound);
    else
        s->low = fmaxf(s->low, (float)bound);
    return true;
}

/* Bounds move past a map that keeps the order. */
static void move_bounds(go_settling *s, go_op op, float by)
{
    s->low = op == GO_OP_MUL ? s->low * by : s->low / by;
    s->high = op == GO_OP_MUL ? s->high * by : s->high / by;
}

static bool take_column_step(const matcher *m, go_op op, const go_instr *other)
{
    go_requantiser *r = m->r;
    go_column_step step = { op };
    const bool scales = op == GO_OP_MUL || op == GO_OP_DIV;
    if (r->goes_on || r->first.rounds || r->n_steps == GO_COUNT(r->step) ||
        !instr_by_column(m, other, &step.by) ||
        (is_bounded(&r->first) && !(scales && is_moderate(other))))
        return false;
    const go_op before = r->n_steps ? r->step[r->n_steps - 1].op : GO_OP_NONE;
    int exponent;
    const bool is_exact = scales && is_moderate(other) && frexp(other->value, &exponent) == 0.5;
    if (m->is_whole && !is_exact &&
        (op == GO_OP_DIV || (before && (scales || before != GO_OP_MUL))))
        return false;
    if (is_bounded(&r->first))
        move_bounds(&r->first, op, step.by.value);
    r->step[r->n_steps++] = step;
    return true;
}

/* If `*instr` is this map of something and a constant, steps back to the former. */
static float peel(const go_stage *stage, const go_instr **instr, go_op op, float otherwise)
{
    const go_instr *at = *instr;
    if (at->op != op || stage->instr[at->arg[1]].op != GO_OP_CONST)
        return otherwise;
    *instr = &stage->instr[at->arg[0]];
    return (float)stage->instr[at->arg[1]].value;
}

static bool take_residual(const matcher *m, const go_instr *other)
{
    const go_stage *stage = m->stage;
    go_requantiser *r = m->r;
    const float scale = peel(stage, &other, GO_OP_MUL, 1), zero = peel(stage, &other, GO_OP_SUB, 0);
    if (other->op == GO_OP_CAST && go_dtype_is_byte(stage->instr[other->arg[0]].dtype) &&
        is_small_whole(zero))
        other = &stage->instr[other->arg[0]];
    if (other->op != GO_OP_INPUT || stage->operand[other->arg[0]].buffer == GO_HANDED_ON ||
        !go_cpu_is_rows(stage, &stage->operand[other->arg[0]], m->column_axes, &r->residual_stride))
        return false;
    r->residual = other->arg[0];
    r->residual_scale = scale;
    r->residual_zero = zero;
    return r->goes_on = true;
}

static bool take_arithmetic(const matcher *m, go_op op, const go_instr *other)
{
    go_requantiser *r = m->r;
    go_settling *s = settling(r);
    if (take_column_step(m, op, other))
        return true;
    if (s->rounds && (op == GO_OP_ADD || op == GO_OP_SUB) && other->op == GO_OP_CONST &&
        is_small_whole(other->value)) {
        s->zero += (float)(op == GO_OP_ADD ? other->value : -other->value);
        return true;
    }
    if (op == GO_OP_MUL && !r->goes_on && is_moderate(other)) {
        r->factor = (float)other->value;
        return r->goes_on = true;
    }
    if (op == GO_OP_DIV && r->divisor == 1 && !r->second.rounds && is_moderate(other)) {
        r->divisor = (float)other->value;
        move_bounds(&r->second, op, r->divisor);
        return r->goes_on = true;
    }
    if (op != GO_OP_ADD || r->addend != 0 || r->divisor != 1 || r->second.rounds ||
        is_bounded(&r->second))
        return false;
    if (!r->goes_on || !is_moderate(other))
        return r->residual < 0 && take_residual(m, other);
    r->addend = (float)other->value;
    return true;
}

/* A cast to bytes changes nothing that is whole and in range, but for NaN and -0. */
static bool take_cast(go_requantiser *r, go_dtype from, go_dtype to)
{
    go_settling *s = settling(r);
    if (to == GO_F32)
        return go_dtype_is_byte(from);
    const float least = to == GO_I8 ? INT8_MIN : 0;
    if (!go_dtype_is_byte(to) || from != GO_F32 || !s->rounds || s->low + s->zero < least ||
        s->high + s->zero > least + UINT8_MAX ||
        (r->residual >= 0 && r->stage->operand[r->residual].type.dtype == GO_F32))
        return false;
    s->zero += 0.0F;
    return true;
}

static bool take(const matcher *m, const go_instr *instr)
{
    go_requantiser *r = m->r;
    go_settling *s = settling(r);
    const go_dtype from = m->stage->instr[r->last].dtype;
    if (instr->op == GO_OP_CAST)
        return take_cast(r, from, instr->dtype);
    if (from != GO_F32)
        return false;
    if (instr->op == GO_OP_RELU)
        return take_bound(r, GO_OP_MAX, 0);
    if (instr->op == GO_OP_ROUND) {
        *s = (go_settling){ nearbyintf(s->low), nearbyintf(s->high), s->zero, true };
        return true;
    }
    if (go_cpu_arity(instr) != 2 || (instr->arg[0] != r->last && !go_ops[instr->op].commutative))
        return false;
    const go_instr *other = &m->stage->instr[instr->arg[instr->arg[0] == r->last]];
    switch (instr->op) {
    case GO_OP_MAX:
    case GO_OP_MIN:
        return other->op == GO_OP_CONST && take_bound(r, instr->op, other->value);
    case GO_OP_ADD:
    case GO_OP_SUB:
    case GO_OP_MUL:
    case GO_OP_DIV:
        return take_arithmetic(m, instr->op, other);
    default:
        return false;
    }
}

/* Takes an int32 bias and the cast to float32. Returns the instructions that are done. */
static uint64_t take_integers(const matcher *m)
{
    const go_instr *instr = m->stage->instr;
    go_requantiser *r = m->r;
    uint64_t done = 1;
    int next = go_cpu_sole_reader(m->stage, 0);
    if (next >= 0 && instr[next].op == GO_OP_ADD) {
        const go_instr *other = &instr[instr[next].arg[instr[next].arg[0] == 0]];
        go_by_column bias;
        if (!instr_by_column(m, other, &bias) || (bias.operand < 0 && bias.value != other->value))
            return 0;
        r->whole_bias = bias;
        done |= UINT64_C(1) << (r->last = next);
        next = go_cpu_sole_reader(m->stage, next);
    }
    if (next >= 0 && instr[next].op == GO_OP_CAST && instr[next].dtype == GO_F32)
        r->last = next;
    return done;
}

bool go_requantiser_of(const go_stage *stage, uint32_t column_axes, go_requantiser *r)
{
    *r = (go_requantiser){ stage,
                           .whole_bias = { -1 },
                           .b_zero = { -1 },
                           .first = unsettled,
                           .second = unsettled,
                           .factor = 1,
                           .divisor = 1,
                           .residual = -1 };
    if (!go_stage_decodes(stage) || !go_dtype_is_byte(stage->operand[0].type.dtype) ||
        !go_dtype_is_byte(stage->operand[1].type.dtype) || !take_parameters(stage, r))
        return false;
    const matcher m = { stage, column_axes, r, r->n_steps == 0 };
    const uint64_t done = stage->instr[0].dtype == GO_I32 ? take_integers(&m) : 0;
    const bool in_rows = go_cpu_is_rows(stage, &stage->out, column_axes, &r->out_stride);
    const int key = in_rows ? go_cpu_table_key(stage) : -1;
    for (int next; r->last != key && (next = go_cpu_sole_reader(stage, r->last)) >= 0 &&
                   take(&m, &stage->instr[next]);)
        r->last = next;
    r->translates = r->last == key;
    r->complete = r->translates || (in_rows && r->last == stage->n_instrs - 1);
    return r->complete ||
           (stage->instr[r->last].dtype != GO_I32 && go_cpu_program_fits_without(stage, done));
}

void go_requantiser_prepare(go_cpu_setup *setup, go_requantiser *r)
{
    if (r->translates)
        r->table = go_cpu_tabulate(setup->arena, r->stage, r->last);
    const int a_zero = r->stage->operand[0].zero;
    const int read[] = { a_zero ? a_zero : -1, r->b_zero.operand, r->whole_bias.operand,
                         r->residual };
    for (int i = 0; i < GO_COUNT(read) + r->n_steps; i++) {
        const int operand = i < GO_COUNT(read) ? read[i] : r->step[i - GO_COUNT(read)].by.operand;
        if (operand >= 0)
            go_cpu_use_plain(setup, &r->stage->operand[operand]);
    }
}

void go_count_requantising(go_cpu_work *work, const go_requantiser *r, int lanes, double vectors)
{
    enum { FIRST = 5, SECOND = 6, RESIDUAL = 3 }; /* Instructions that the pipes cannot pair. */
    work->count[GO_TERM_REQUANTISE] +=
        vectors * (FIRST + (r->goes_on ? SECOND : 0) + (r->residual >= 0 ? RESIDUAL : 0));
    if (r->translates)
        go_cpu_count_translation(work, lanes, vectors * lanes, 4L * lanes);
}
