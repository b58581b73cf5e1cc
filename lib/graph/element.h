/* Runs of elements, converted between a tensor's type and double or int64_t.
 *
 * Floats round to nearest, ties to even. A float becomes an integer by truncation, saturating at
 * 64 bits with NaN as 0, and an integer becomes a narrower one by dropping its high bits. Anything
 * but zero is true. A uint64 travels as the int64_t with the same bits. The data may be
 * unaligned. */
#ifndef GO_GRAPH_ELEMENT_H
#define GO_GRAPH_ELEMENT_H

#include "graph/type.h"

#define GO_BLOCK 256 /* How many elements to convert at a time, so that they stay in cache. */

/* Reads elements first, first + stride, ... */
void go_load_reals(const go_tensor *from, int64_t first, int64_t stride, int64_t count, double *to);
void go_load_ints(const go_tensor *from, int64_t first, int64_t stride, int64_t count, int64_t *to);

void go_store_reals(go_tensor *to, int64_t first, int64_t count, const double *from);
void go_store_ints(go_tensor *to, int64_t first, int64_t count, const int64_t *from);

/* The bits of a float16 or a bfloat16. */
uint16_t go_half_from_real(go_dtype dtype, double value);
double go_half_to_real(go_dtype dtype, uint16_t bits);

#endif
