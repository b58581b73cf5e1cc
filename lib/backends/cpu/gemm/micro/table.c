#include "backends/cpu/gemm/micro/table.h"

#define ENTRY(name, ...) { go_micro_##name, { __VA_ARGS__ } },
const go_micro_entry go_micros[GO_N_MICROS] = { GO_MICROS(ENTRY) };

const go_micro *go_micro_at(int number, go_features features)
{
    if (number < 0 || number >= GO_N_MICROS)
        return NULL;
    const go_micro *micro = &go_micros[number].for_isa[go_isa_of(features)];
    return micro->run && go_features_have(features, micro->needs) ? micro : NULL;
}

const go_micro *go_micro_for(int number, go_features features, const go_gemm_shape *shape)
{
    const go_micro *micro = go_micro_at(number, features);
    const bool fits = micro && micro->a == shape->a && micro->b == shape->b &&
                      (!micro->fits || micro->fits(micro, shape));
    return fits ? micro : NULL;
}

go_features go_micro_features(void)
{
    go_features features = 0;
    for (int number = 0; number < GO_N_MICROS; number++)
        for (go_isa isa = GO_ISA_C; isa < GO_N_ISAS; isa++)
            features |= go_micros[number].for_isa[isa].needs;
    return features;
}

go_gemm go_gemm_of(const go_micro *micro, const go_gemm_shape *shape, int vectors, int64_t kc)
{
    go_gemm gemm = { micro, *shape, .k = shape->taps * shape->depth, .kc = kc, .passes = 1 };
    if (micro->joins_groups) {
        gemm.shape.columns *= shape->groups;
        gemm.shape.groups = 1;
    }
    gemm.panels = go_panels_of(gemm.shape.columns, micro->lanes, vectors);
    gemm.column_bytes = micro->header_bytes + go_micro_sum_bytes(micro, shape->taps, shape->depth);
    gemm.b_bytes = gemm.shape.groups * gemm.panels.vectors * micro->lanes * gemm.column_bytes;
    if (micro->lay_out)
        micro->lay_out(&gemm);
    return gemm;
}
