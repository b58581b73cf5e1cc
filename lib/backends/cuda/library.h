/* The bodies that cuBLASLt and cuDNN can run, in those libraries' terms:
 * result = relu(product(first, second) + bias + added), where the last three may be left out;
 * or, for attention, result = softmax(scale * first * transposed second) * values.
 * Only cuDNN is given a ReLU: cuBLASLt does not promise that its own keeps NaN.
 *
 * Sums are float32. The two factors have one type, and the other tensors have the result's. That is
 * the factors' type too, though cuBLASLt can also make float32 of halves. A constant is converted
 * to the type that its place needs; a computed tensor must have it already. */
#ifndef GO_BACKENDS_CUDA_LIBRARY_H
#define GO_BACKENDS_CUDA_LIBRARY_H

#include "backends/cuda/family.h"

#define GO_CUDA_WORKSPACE_BYTES ((size_t)32 << 20)
#define GO_CUDA_LIBRARY_ALIGNMENT_BYTES 16 /* Of every tensor that a library is given. */

/* For cuDNN, the first is the input and the second the filters, or they are the queries and the
 * keys. */
typedef enum go_cuda_role {
    GO_CUDA_RESULT,
    GO_CUDA_FIRST,
    GO_CUDA_SECOND,
    GO_CUDA_ADDED,
    GO_CUDA_BIAS,
    GO_CUDA_N_ROLES,
    GO_CUDA_VALUES = GO_CUDA_ADDED
} go_cuda_role;

/* Column-major, as it is stored. */
typedef struct go_cuda_matrix {
    int64_t rows, columns, leading, batch_stride;
    bool transposed;
} go_cuda_matrix;

/* One of attention's tensors, in the order batch, head, token, channel. */
typedef struct go_cuda_heads {
    int64_t dim[4], stride[4];
} go_cuda_heads;

typedef struct go_cuda_call {
    go_cuda_tensor tensor[GO_CUDA_N_ROLES]; /* One that is left out has no operand. */
    go_dtype dtype;                         /* Of the two factors. */
    bool relu, tf32;                        /* TF32 is for float32 factors alone. */
    bool rounds_constants;                  /* One is converted to a type that holds less. */

    int batches;
    go_cuda_matrix matrix[GO_CUDA_BIAS];

    bool channels_last;
    int dim[GO_CUDA_ADDED][4]; /* In the order n, c, h, w. */
    int pad[2], stride[2], dilation[2], groups;

    go_cuda_heads heads[GO_CUDA_VALUES + 1];
    float scale;
} go_cuda_call;

/* False if the body does not fit the library that `family` names. */
bool go_cuda_call_of(go_cuda_family_id family, const go_kernel *body, bool tf32,
                     go_cuda_call *call);

#endif
