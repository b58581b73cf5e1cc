#include "backends/cpu/gemm/coding.h"

/* For B, or an operand of its shape. */
static go_nest steps_of(const go_stage *stage, const go_product *p, const go_operand *operand)
{
    const int rank = operand->type.rank;
    go_nest steps = { 0 };
    if (stage->anchor == GO_OP_MATMUL) {
        go_nest_add_axis(&steps, &operand->access, rank - 2);
        return steps;
    }
    const bool channels_last = go_product_channel_spread(p) == 1;
    for (int axis = 1 + channels_last; axis < rank; axis++)
        go_nest_add_axis(&steps, &operand->access, axis);
    if (channels_last)
        go_nest_add_axis(&steps, &operand->access, 1);
    return steps;
}

static go_nest last_axis_of(const go_operand *operand)
{
    go_nest nest = { 0 };
    go_nest_add_axis(&nest, &operand->access, operand->type.rank - 1);
    return nest;
}

/* How many steps in a row share a parameter; 0 if all do. */
static int64_t block_of(go_nest steps)
{
    const go_factor inner = go_nest_inner(&steps);
    return steps.count && inner.stride ? 1 : steps.count > 1 ? inner.size : 0;
}

static int64_t batches_of(const go_stage *stage, const go_operand *b)
{
    int64_t count = 1;
    for (int axis = 0; axis < b->type.rank - 2 && stage->anchor == GO_OP_MATMUL; axis++)
        count *= b->type.dim[axis];
    return count;
}

go_coding go_coding_of(const go_stage *stage, const go_product *p)
{
    const go_operand *operand = stage->operand, *a = &operand[0], *b = &operand[1];
    const bool is_matmul = stage->anchor == GO_OP_MATMUL;
    if (!b->constant || (b->zero && !operand[b->zero].constant) ||
        (b->scale && !operand[b->scale].constant) || batches_of(stage, b) != p->n_b_forms ||
        stage->instr[0].dtype != GO_F32 || a->zero ||
        (a->type.dtype != GO_F32 && (!is_matmul || p->n_b_forms > 1)) ||
        (a->rounding && p->n_b_forms > 1))
        return (go_coding){ 0 };

    const int64_t zero_block = b->zero ? block_of(steps_of(stage, p, &operand[b->zero])) : 0;
    int64_t block = go_gcd(zero_block, a->rounding);
    if (b->scale)
        block = go_gcd(block, block_of(steps_of(stage, p, &operand[b->scale])));
    if (a->scale)
        block = go_gcd(block, block_of(last_axis_of(&operand[a->scale])));
    if (block % GO_TURN_STEPS || (a->rounding && block != a->rounding))
        return (go_coding){ 0 };

    const bool one_zero = !b->zero || go_access_footprint(&operand[b->zero].access) == 1;
    return (go_coding){ b->bits && b->bits <= 4 ? 4 : 8 * (int)go_dtype_bytes(go_held_dtype(b)),
                        block ? block : p->b.k,
                        one_zero     ? GO_ONE_ZERO
                        : zero_block ? GO_BLOCK_ZEROS
                                     : GO_COLUMN_ZEROS,
                        b->half_scales };
}

static const void *start_of(const go_operand *operand, const void *base, int64_t offset)
{
    return go_moved_bytes(base, (operand->access.offset + offset) *
                                    (int64_t)go_dtype_bytes(operand->type.dtype));
}

static go_matrix matrix_of(const go_stage *stage, const go_product *p, int i, int64_t form,
                           const void *base)
{
    if (!i)
        return (go_matrix){ 0 };
    const go_operand *operand = &stage->operand[i];
    const bool is_matmul = stage->anchor == GO_OP_MATMUL;
    const int rank = operand->type.rank;
    const int64_t offset = is_matmul ? go_access_locate(&operand->access, 0, rank - 2, form) : 0;
    go_matrix matrix = { start_of(operand, base, offset), steps_of(stage, p, operand) };
    go_nest_add_axis(&matrix.across, &operand->access, is_matmul ? rank - 1 : 0);
    return matrix;
}

go_coded_b go_coded_b_of(const go_stage *stage, const go_product *p, int64_t form, const void *base,
                         const void *const parameter_base[2])
{
    const go_operand *b = &stage->operand[1];
    return (go_coded_b){ p->shape.coding, p->shape.b, matrix_of(stage, p, 1, form, base),
                         matrix_of(stage, p, b->zero, form, parameter_base[0]),
                         matrix_of(stage, p, b->scale, form, parameter_base[1]) };
}

go_matrix go_a_scales_of(const go_stage *stage, const go_product *p, void *const *bases)
{
    if (!stage->operand[0].scale || !p->shape.coding.bits)
        return (go_matrix){ 0 };
    const go_operand *scales = &stage->operand[stage->operand[0].scale];
    return (go_matrix){ start_of(scales, bases[scales->buffer], 0), last_axis_of(scales),
                        go_matmul_rows(stage, scales) };
}
