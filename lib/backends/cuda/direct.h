/* What direct.c and indexed.c share. */
#ifndef GO_BACKENDS_CUDA_DIRECT_H
#define GO_BACKENDS_CUDA_DIRECT_H

#include "backends/cuda/family.h"

extern const char *const go_cuda_coordinates[GO_MAX_RANK]; /* Of the result: "i0", "i1", ... */

typedef struct go_cuda_direct_form {
    const go_stage *stage;
    go_cuda_axes order;  /* In which the threads count through the result. */
    go_cuda_space space; /* An index for each of its axes. */
} go_cuda_direct_form;

/* An index for each axis of `shape`, named by `names`. */
go_cuda_space go_cuda_named_space(const go_type *shape, const char *const *names);

/* A load from an anchor's operand at the coordinates `names`. Its pack runs along the axis that has
 * the same coordinate as the result's pack. */
const char *go_cuda_load_at(go_cuda_printer *printer, const go_cuda_direct_form *form,
                            const go_cuda_tensor *tensor, const char *const *names);

bool go_cuda_is_padded(const go_stage *stage, int axis);

/* How many indices, or rows of coordinates, could name one element of a scatter's result. */
int64_t go_cuda_scatter_length(const go_stage *stage);

/* Prints what leaves the anchor's value in `given`. */
typedef void go_cuda_say_anchor(go_cuda_printer *printer, const go_cuda_direct_form *form);
go_cuda_say_anchor go_cuda_say_gather, go_cuda_say_gather_elements, go_cuda_say_gather_nd,
    go_cuda_say_scatter_elements, go_cuda_say_scatter_nd, go_cuda_say_iota, go_cuda_say_pad;

#endif
