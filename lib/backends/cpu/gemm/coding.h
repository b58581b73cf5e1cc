/* The zero points and scales of a product's operands, as the micro-kernels see them. */
#ifndef GO_CPU_GEMM_CODING_H
#define GO_CPU_GEMM_CODING_H

#include "backends/cpu/gemm/product.h"

/* For a product that lacks only its shape. */
go_coding go_coding_of(const go_stage *stage, const go_product *product);

/* B number `form`. The bases are what the accesses of B, its zero points and its scales count from.
 */
go_coded_b go_coded_b_of(const go_stage *stage, const go_product *product, int64_t form,
                         const void *base, const void *const parameter_base[2]);

/* The scales of a matmul's A, with rows in place of columns. */
go_matrix go_a_scales_of(const go_stage *stage, const go_product *product, void *const *bases);

#endif
