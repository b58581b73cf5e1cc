#include "plan/kernel.h"

#include <stdio.h>
#include <string.h>

const char *go_stage_kind(const go_stage *stage)
{
    if (stage->anchor != GO_OP_NONE)
        return go_ops[stage->anchor].name;
    if (stage->row_axes != 0)
        return "row";
    return stage->n_instrs == 1 && stage->instr[0].op == GO_OP_INPUT ? "reorder" : "map";
}

go_dtype go_stage_reads_as(const go_stage *stage, int i)
{
    const go_dtype stored = stage->operand[i].type.dtype;
    const go_dtype result = stage->instr[0].dtype;
    if (i < stage->n_anchor_operands && go_is_contraction(stage->anchor) &&
        go_dtype_is_byte(stored) && (result == GO_F32 || result == GO_I32))
        return result;
    /* These take a half as it is: an anchor that gives one, an opaque one, and a cast of 16 bits.
     */
    bool widens = i < stage->n_anchor_operands && !go_dtype_is_half(result) &&
                  stage->anchor != GO_OP_OPAQUE &&
                  !(stage->anchor == GO_OP_BIT_CAST && go_dtype_bytes(result) == 2);
    for (const go_instr *at = stage->instr; at < stage->instr + stage->n_instrs; at++)
        widens |= at->op == GO_OP_INPUT && at->arg[0] == i && at->dtype == GO_F32;
    return widens && go_dtype_is_half(stored) ? GO_F32 : stored;
}

bool go_stage_decodes(const go_stage *stage)
{
    bool decodes = false;
    for (int i = 0; i < stage->n_anchor_operands && go_is_contraction(stage->anchor); i++)
        decodes |= i > 1 || stage->operand[i].rounding ||
                   go_stage_reads_as(stage, i) != stage->operand[i].type.dtype;
    return decodes;
}

bool go_parameter_fits(const go_stage *stage, int i, const go_type *type)
{
    go_type shape = stage->operand[i].type;
    const int axis = go_sum_axis(&shape, i);
    if (stage->anchor == GO_OP_MATMUL && axis >= 0 && type->dim[axis] > shape.dim[axis])
        shape.dim[axis] = type->dim[axis];
    return go_same_shape(type, &shape);
}

bool go_stage_is_encoded(const go_stage *stage)
{
    bool encoded = stage->out.type.dtype != stage->instr[stage->n_instrs - 1].dtype;
    for (int i = 0; i < stage->n_operands && !encoded; i++)
        encoded = go_stage_reads_as(stage, i) != stage->operand[i].type.dtype;
    return encoded;
}

static void join(go_short_text *text, const char *word)
{
    const size_t length = strlen(text->str);
    (void)snprintf(text->str + length, sizeof text->str - length, "%s%s", length ? "+" : "", word);
}

go_short_text go_kernel_kind(const go_kernel *kernel)
{
    go_short_text text = { "" };
    for (int i = 0; i < kernel->n_stages; i++)
        join(&text, go_stage_kind(kernel->stage[i]));
    return text;
}

go_short_text go_kernel_algorithm(const go_kernel *kernel)
{
    go_short_text text = { "" };
    for (int i = 0; i < kernel->n_stages; i++)
        join(&text, kernel->algorithm[i].name);
    return text;
}

static uint64_t hash_words(uint64_t hash, go_attrs words)
{
    return words.count ? go_hash(hash, words.at, (size_t)words.count * sizeof *words.at) : hash;
}

static uint64_t hash_type(uint64_t hash, const go_type *type)
{
    hash = hash_words(hash, GO_ATTRS(type->dtype, type->rank));
    return hash_words(hash, (go_attrs){ type->dim, type->rank });
}

static uint64_t hash_operand(uint64_t hash, const go_operand *operand)
{
    const go_access *access = &operand->access;
    hash = hash_words(hash, GO_ATTRS(operand->buffer == GO_HANDED_ON, operand->constant));
    if (operand->zero || operand->scale || operand->bits || operand->rounding)
        hash = hash_words(hash, GO_ATTRS(operand->zero, operand->scale, operand->bits,
                                         operand->half_scales, operand->rounding));
    hash = go_hash(hash_type(hash, &operand->type), access->first, (size_t)access->rank + 1);
    return go_hash(hash, access->factor, access->first[access->rank] * sizeof *access->factor);
}

static uint64_t hash_stage(uint64_t hash, const go_stage *stage)
{
    hash = hash_words(hash, GO_ATTRS(stage->anchor, stage->row_axes, stage->n_operands));
    hash = hash_type(hash_words(hash, stage->attrs), &stage->domain);
    for (int i = 0; i < stage->n_operands; i++)
        hash = hash_operand(hash, &stage->operand[i]);
    for (const go_instr *in = stage->instr; in < stage->instr + stage->n_instrs; in++) {
        hash = hash_words(hash, GO_ATTRS(in->op, in->dtype, in->arg[0], in->arg[1], in->arg[2]));
        hash = go_hash(hash, &in->value, sizeof in->value);
    }
    return hash_operand(hash, &stage->out);
}

uint64_t go_kernel_fingerprint(const go_kernel *kernel)
{
    uint64_t hash = go_hash(0, kernel->schedule, sizeof kernel->schedule);
    for (int i = 0; i < kernel->n_stages; i++) {
        const go_algorithm *algorithm = &kernel->algorithm[i];
        hash = hash_stage(hash, kernel->stage[i]);
        hash = go_hash(hash, algorithm->param, sizeof algorithm->param);
        if (algorithm->name)
            hash = go_hash(hash, algorithm->name, strlen(algorithm->name));
    }
    return hash;
}
