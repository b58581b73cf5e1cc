/* The chain matmul, row, matmul, where the row is a softmax of any map of the scores. */
#ifndef GO_BACKENDS_CUDA_ATTENTION_H
#define GO_BACKENDS_CUDA_ATTENTION_H

#include "backends/cuda/product.h"

/* It points into itself, so it is never copied. */
typedef struct go_cuda_attention_form {
    go_cuda_product scores, result; /* Queries times keys, and weights times values. */
    const go_stage *row;
    int logit;        /* The row's instruction whose softmax is taken. */
    bool nan_is_zero; /* A row with nothing to attend to gives 0, as PyTorch exports it. */
} go_cuda_attention_form;

bool go_cuda_attention_of(const go_kernel *body, go_cuda_attention_form *form);

/* The row stage's domain, over r, which counts the queries of all batches, and the key n. */
go_cuda_space go_cuda_score_space(const go_stage *row);

/* Prints score(b, m, n, given), which makes logits of `width` neighbouring products. */
void go_cuda_say_score(go_cuda_printer *printer, const go_kernel *body,
                       const go_cuda_attention_form *form, int width);

#endif
