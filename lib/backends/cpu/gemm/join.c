/* Joining the parts of a sum that threads have split. */
#include "backends/cpu/gemm/sum.h"
#include "backends/cpu/simd/vec.h"

void GO_ISA_NAME(go_sum_join)(const go_sum_parts *parts, go_rows out)
{
    const vec low = vec_splat(parts->low), high = vec_splat(parts->high);
    for (int64_t row = 0; row < parts->n_rows; row++)
        for (int64_t column = 0; column < parts->n_columns; column += VEC_LANES) {
            const int64_t lanes = go_min(parts->n_columns - column, VEC_LANES);
            const float *first = go_rows_from(parts->first, row, column).at;
            vec sum = vec_load_part(first, lanes);
            for (int64_t i = 1; i < parts->count; i++)
                sum += vec_load_part(first + i * parts->part_floats, lanes);
            vec_store_part(go_rows_from(out, row, column).at, vec_clamp(sum, low, high), lanes);
        }
}
