/* The sides of a product as the tensor cores read them: in chunks of 16 bytes. See
 * kernels/chunk.cuh. */
#ifndef GO_BACKENDS_CUDA_CHUNKS_H
#define GO_BACKENDS_CUDA_CHUNKS_H

#include "backends/cuda/product.h"

#define GO_CUDA_CHUNK_BYTES 16
#define GO_CUDA_LINE_BYTES 128 /* Of the caches, and of a tile in shared memory. */

/* What the tensor cores multiply for an anchor: the half type that both its operands are stored in,
 * or else GO_F32, which means TF32. */
go_dtype go_cuda_operand_type(const go_stage *stage);

/* Gives a side chunks of `dtype` that run along k, or else along i. They are copied if they lie so
 * in memory, and otherwise gathered. */
void go_cuda_chunk_side(const go_cuda_product *product, go_cuda_side *side, go_dtype dtype,
                        bool along_depth);

/* Does that along k for both sides of a product in the style GO_CUDA_WEIGHTS_ALONG_K. Weights are
 * packed to suit, and a convolution's narrow groups are merged, with zeros between them. */
void go_cuda_chunk_product(go_cuda_product *product, go_dtype dtype);

/* Prints a Side, with its locate() if it is copied, and otherwise its fetch(). */
void go_cuda_say_chunked_side(go_cuda_printer *printer, const go_cuda_product *product,
                              const go_cuda_side *side, const char *name, go_dtype dtype,
                              const go_stage *prologue);

#endif
