#include "backends/cpu/program/tabulate.h"

#include "backends/cpu/program/lower.h"

enum { ENTRIES = 256 };

/* A table would have it divide by 0, though the model may never do so. */
static bool may_fail(const go_instr *instr)
{
    return !go_dtype_is_float(instr->dtype) &&
           (instr->op == GO_OP_DIV || instr->op == GO_OP_MOD || instr->op == GO_OP_FMOD);
}

/* A bit for each instruction that maps of the key and of constants give. */
static uint64_t functions_of(const go_stage *stage, int key)
{
    uint64_t known = UINT64_C(1) << key;
    for (int i = 0; i < stage->n_instrs; i++) {
        const go_instr *instr = &stage->instr[i];
        const int n_args = go_cpu_arity(instr);
        bool follows = n_args ? go_ops[instr->op].kind == GO_MAP && !may_fail(instr)
                              : instr->op == GO_OP_CONST;
        for (int k = 0; k < n_args; k++)
            follows &= known >> instr->arg[k] & 1;
        known |= (uint64_t)follows << i;
    }
    return known;
}

int go_cpu_table_key(const go_stage *stage)
{
    const int last = stage->n_instrs - 1;
    for (int i = 0; i < last && go_dtype_is_byte(stage->out.type.dtype) && !stage->row_axes; i++)
        if (go_dtype_is_byte(stage->instr[i].dtype) && stage->instr[i].op != GO_OP_CONST &&
            functions_of(stage, i) >> last & 1)
            return i;
    return -1;
}

const uint8_t *go_cpu_tabulate(go_arena *arena, const go_stage *stage, int key)
{
    const uint64_t known = functions_of(stage, key);
    go_instr instr[GO_MAX_INSTRS];
    for (int i = 0; i < stage->n_instrs; i++)
        instr[i] = known >> i & 1 ? stage->instr[i] : (go_instr){ GO_OP_CONST, GO_F32 };
    instr[key] = (go_instr){ GO_OP_INPUT, stage->instr[key].dtype };
    const go_type type = { instr[key].dtype, 1, { ENTRIES } };
    const go_operand keys = { .type = type, .access = go_access_dense(&type, GO_ROW_MAJOR) };
    go_stage all = { .domain = type,
                     .n_operands = 1,
                     .n_instrs = stage->n_instrs,
                     .operand = &keys,
                     .instr = instr,
                     .out = keys };
    all.out.type.dtype = stage->out.type.dtype;
    uint8_t every[ENTRIES], *table = go_alloc_data(arena, ENTRIES);
    for (int i = 0; i < ENTRIES; i++)
        every[i] = (uint8_t)i;
    go_stage_reference(&all, (const void *[]){ every }, table);
    return table;
}
