/* What a stage means: each instruction is run over the whole domain by its reference primitive. */
#include <math.h>

#include "plan/kernel.h"

/* Where an operand starts if it is a dense row-major tensor, which needs no copy; or else NULL. */
static void *in_place(const go_operand *operand, const void *base)
{
    go_access dense = go_access_dense(&operand->type, GO_ROW_MAJOR);
    dense.offset = operand->access.offset;
    if (!base || !go_access_equal(&dense, &operand->access))
        return NULL;
    return (char *)base + dense.offset * (int64_t)go_dtype_bytes(operand->type.dtype);
}

static go_tensor load(go_arena *arena, const go_operand *operand, const void *base)
{
    go_tensor tensor = { operand->type, in_place(operand, base) };
    if (tensor.data)
        return tensor;
    tensor = go_tensor_new(arena, &operand->type);
    go_access_read(&operand->access, go_dtype_bytes(tensor.type.dtype), base, tensor.data);
    return tensor;
}

/* The result goes to `to`, unless that is NULL. */
static go_tensor apply(go_arena *arena, go_op op, go_attrs attrs, const go_tensor *in, int n_in,
                       const go_type *type, void *to)
{
    go_tensor out = to ? (go_tensor){ *type, to } : go_tensor_new(arena, type);
    go_ops[op].reference(op, attrs, in, n_in, &out);
    return out;
}

static go_tensor converted(go_arena *arena, go_tensor tensor, go_dtype dtype)
{
    go_type type = tensor.type;
    type.dtype = dtype;
    return tensor.type.dtype == dtype
               ? tensor
               : apply(arena, GO_OP_CAST, GO_ATTRS(dtype), &tensor, 1, &type, NULL);
}

static go_tensor read_operand(go_arena *arena, const go_stage *stage, int i,
                              const void *const *base)
{
    return converted(arena, load(arena, &stage->operand[i], base[i]), go_stage_reads_as(stage, i));
}

static go_tensor rounded(go_arena *arena, go_tensor x, int64_t block)
{
    const go_tensor y = go_tensor_new(arena, &x.type);
    for (int64_t first = 0; first < go_type_count(&x.type); first += block) {
        const float *from = (const float *)x.data + first;
        float *to = (float *)y.data + first, most = 0;
        for (int64_t i = 0; i < block; i++)
            most = fabsf(from[i]) > most || isnan(from[i]) ? fabsf(from[i]) : most;
        const float step = most / INT8_MAX, scale = step == 0 ? 1 : step;
        for (int64_t i = 0; i < block; i++) {
            const float steps = nearbyintf(from[i] / scale);
            to[i] = (isnan(steps) ? 0 : fminf(fmaxf(steps, INT8_MIN), INT8_MAX)) * scale;
        }
    }
    return y;
}

/* Without what a short last block leaves over. */
static go_tensor read_parameter(go_arena *arena, const go_stage *stage, int i, int parameter,
                                const void *const *base)
{
    go_tensor whole = read_operand(arena, stage, parameter, base);
    go_type type = stage->operand[i].type;
    if (go_same_shape(&whole.type, &type))
        return whole;
    type.dtype = whole.type.dtype;
    const int axis = go_sum_axis(&type, i);
    go_operand part = { .type = type, .access = go_access_dense(&whole.type, GO_ROW_MAJOR) };
    go_access_view(&part.access, GO_OP_SLICE, GO_ATTRS(axis, 0, 1, type.dim[axis]));
    return load(arena, &part, whole.data);
}

static go_tensor read_decoded(go_arena *arena, const go_stage *stage, int i,
                              const void *const *base)
{
    const go_operand *operand = &stage->operand[i];
    const int parameter[] = { operand->zero, operand->scale };
    go_tensor value = read_operand(arena, stage, i, base);
    for (int k = 0; k < GO_COUNT(parameter); k++) {
        if (!parameter[k])
            continue;
        const go_tensor in[] = { value, read_parameter(arena, stage, i, parameter[k], base) };
        value = apply(arena, k ? GO_OP_MUL : GO_OP_SUB, GO_NO_ATTRS, in, 2, &value.type, NULL);
    }
    return operand->rounding ? rounded(arena, value, operand->rounding) : value;
}

static go_tensor broadcast(go_arena *arena, const go_tensor *small, const go_type *type)
{
    go_operand operand = { .type = *type, .access = go_access_dense(&small->type, GO_ROW_MAJOR) };
    go_access_view(&operand.access, GO_OP_EXPAND, (go_attrs){ type->dim, type->rank });
    return load(arena, &operand, small->data);
}

static go_tensor run(go_arena *arena, const go_stage *stage, const go_instr *instr,
                     const go_tensor *value, const void *const *base, void *to)
{
    go_type type = stage->domain;
    type.dtype = instr->dtype;
    go_tensor in[GO_MAX_OPERANDS];
    if (instr->op == GO_OP_INPUT)
        return read_operand(arena, stage, instr->arg[0], base);
    if (instr->op == GO_OP_CONST) {
        in[0] = go_tensor_new(arena, &(go_type){ .dtype = instr->dtype });
        go_tensor_set_real(&in[0], 0, instr->value);
        return broadcast(arena, &in[0], &type);
    }
    if (instr->op == GO_OP_ANCHOR) {
        const int n_in = go_stage_anchor_arity(stage);
        for (int i = 0; i < n_in; i++)
            in[i] = read_decoded(arena, stage, i, base);
        return apply(arena, stage->anchor, stage->attrs, in, n_in, &type, to);
    }
    if (go_ops[instr->op].kind == GO_REDUCE) {
        go_type reduced = type;
        for (int axis = 0; axis < type.rank; axis++)
            if (stage->row_axes >> axis & 1)
                reduced.dim[axis] = 1;
        in[0] = apply(arena, instr->op, GO_ATTRS(stage->row_axes), &value[instr->arg[0]], 1,
                      &reduced, NULL);
        return broadcast(arena, &in[0], &type);
    }
    const int n_in = go_ops[instr->op].n_inputs;
    for (int i = 0; i < n_in; i++)
        in[i] = value[instr->arg[i]];
    return apply(arena, instr->op, instr->op == GO_OP_CAST ? GO_ATTRS(instr->dtype) : GO_NO_ATTRS,
                 in, n_in, &type, to);
}

void go_stage_reference(const go_stage *stage, const void *const *operand_base, void *out_base)
{
    go_arena *arena = go_arena_new();
    go_tensor *value = GO_NEW(arena, go_tensor, stage->n_instrs);
    const int last = stage->n_instrs - 1;
    const go_dtype dtype = stage->out.type.dtype;
    void *to = stage->instr[last].dtype == dtype ? in_place(&stage->out, out_base) : NULL;
    for (int i = 0; i <= last; i++)
        value[i] = run(arena, stage, &stage->instr[i], value, operand_base, i == last ? to : NULL);
    const go_tensor result = converted(arena, value[last], dtype);
    if (result.data != to)
        go_access_write(&stage->out.access, go_dtype_bytes(dtype), out_base, result.data);
    go_arena_free(arena);
}
