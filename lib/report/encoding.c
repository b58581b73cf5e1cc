#include "report/encoding.h"

#include <inttypes.h>
#include <limits.h>

#include "report/step.h"

static const char *type_word(go_arena *arena, const go_operand *operand)
{
    const go_dtype dtype = go_held_dtype(operand);
    if (dtype == GO_BOOL)
        return "bool";
    const char *kind = dtype == GO_BF16            ? "bf"
                       : go_dtype_is_float(dtype)  ? "f"
                       : go_dtype_is_signed(dtype) ? "s"
                                                   : "u";
    return go_format(arena, "%s%d", kind,
                     operand->bits && go_dtype_is_byte(dtype)
                         ? operand->bits
                         : CHAR_BIT * (int)go_dtype_bytes(dtype));
}

/* How many neighbours along the sum share a scale; 0 where all do. */
static int64_t block_size(const go_stage *stage, int i)
{
    if (!stage->operand[i].scale)
        return 0;
    const go_access *scale = &stage->operand[stage->operand[i].scale].access;
    const int axis =
        stage->anchor == GO_OP_MATMUL ? scale->rank - 1 - i : !i || stage->anchor == GO_OP_CONV;
    int64_t size = 1;
    for (int f = scale->first[axis + 1]; f-- > scale->first[axis]; size *= scale->factor[f].size)
        if (scale->factor[f].stride)
            return size;
    return 0;
}

static const char *factor_word(go_arena *arena, const go_stage *stage, int i)
{
    if (stage->operand[i].rounding)
        return go_format(arena, "s8/%d", stage->operand[i].rounding);
    const char *type = type_word(arena, &stage->operand[i]);
    const int64_t block = block_size(stage, i);
    return block ? go_format(arena, "%s/%" PRId64, type, block) : type;
}

/* Those of a product are its two factors. Others leave out the constants of their programs. */
static bool is_named(const go_kernel *kernel, const go_stage *stage, int i)
{
    bool multiplies = false;
    for (int s = 0; s < kernel->n_stages; s++)
        multiplies |= go_is_contraction(kernel->stage[s]->anchor);
    if (multiplies)
        return go_is_contraction(stage->anchor) && i < 2;
    const go_operand *operand = &stage->operand[i];
    return operand->buffer != GO_HANDED_ON && (i < stage->n_anchor_operands || !operand->constant);
}

const char *go_kernel_encoding(go_arena *arena, const go_kernel *kernel)
{
    go_tally read = { .arena = arena };
    for (int s = 0; s < kernel->n_stages; s++) {
        const go_stage *stage = kernel->stage[s];
        if (go_is_contraction(stage->anchor))
            go_tally_add(&read,
                         go_format(arena, "%s×%s", factor_word(arena, stage, 0),
                                   factor_word(arena, stage, 1)),
                         1);
        for (int i = 0; i < stage->n_operands && !go_is_contraction(stage->anchor); i++)
            if (is_named(kernel, stage, i))
                go_tally_add(&read, type_word(arena, &stage->operand[i]), 1);
    }
    go_text text = { .arena = arena };
    for (int i = 0; i < read.items.count; i++)
        go_text_add(&text, "%s%s", i ? "," : "", read.items.at[i].phrase);
    go_text_add(&text, "%s%s", text.length ? "→" : "",
                type_word(arena, &kernel->stage[go_first_stored(kernel)]->out));
    return go_text_string(&text);
}

static bool is_narrow(const go_operand *operand)
{
    return go_dtype_is_byte(operand->type.dtype) || go_dtype_is_half(operand->type.dtype);
}

bool go_kernel_is_narrow(const go_kernel *kernel)
{
    bool narrow = is_narrow(&kernel->stage[go_first_stored(kernel)]->out);
    for (int s = 0; s < kernel->n_stages; s++)
        for (int i = 0; i < kernel->stage[s]->n_operands; i++)
            narrow |=
                is_named(kernel, kernel->stage[s], i) && is_narrow(&kernel->stage[s]->operand[i]);
    return narrow;
}
